-- Read the service's clock, as {time, total downtime} in ms, and perhaps record a heartbeat.
-- A store that has never had one gives nil. service_clock.py explains the limits in ARGV.
--
-- A gap since the last heartbeat that is negative or too long is downtime, all of it. The latest
-- such gaps are kept in the field `outages`, newest first, as "began:length". A shorter stall is
-- only an interruption: those who waited through it are known, and get their own time back.
-- The server's id changes whenever it loads its data from a disk, or a replica takes its place.
-- KEYS holds the clock, and then keys of which one exists if the store has had a session.
local is_heartbeat, outage_ms, write_ms = ARGV[1] == "1", tonumber(ARGV[2]), tonumber(ARGV[3])
local kept_outages, stall_ms = tonumber(ARGV[4]), tonumber(ARGV[5])
local clock = redis.call("HMGET", KEYS[1], "beat_ms", "downtime_ms", "outages", "run_id")
if not clock[1] then return false end
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local gap, downtime = now - clock[1], tonumber(clock[2])
local is_outage = gap < 0 or gap > outage_ms
if is_outage then downtime = downtime + gap end
if is_heartbeat and (gap < 0 or gap >= write_ms or not clock[4]) then
  local last, total = string.format("%.0f", now), string.format("%.0f", downtime)
  local fields = {"beat_ms", last, "downtime_ms", total}
  local function set(name, value)
    table.insert(fields, name)
    table.insert(fields, value)
  end
  local service_ms = string.format("%.0f", now - downtime)
  if is_outage or gap > stall_ms then set("interrupted_ms", service_ms) end
  if is_outage then
    local kept = {clock[1] .. ":" .. string.format("%.0f", gap)}
    for outage in string.gmatch(clock[3] or "", "%S+") do
      if #kept < kept_outages then kept[#kept + 1] = outage end
    end
    set("outages", table.concat(kept, " "))
  end
  -- A hosted server may keep its id from scripts, which must not stop the clock.
  local run_id = string.match(tostring(redis.pcall("INFO", "server")), "run_id:(%w+)") or ""
  if run_id ~= clock[4] then
    set("run_id", run_id)
    set("booted_ms", service_ms)
    if redis.call("EXISTS", unpack(KEYS, 2)) > 0 then set("loaded_ms", service_ms) end
  end
  -- If the store refuses, the next heartbeat that it takes finds the same gap and more.
  redis.pcall("HSET", KEYS[1], unpack(fields))
end
return {now, downtime}
