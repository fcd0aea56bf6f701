-- Bring the ledger of waits up to date, and read it. waits.py describes it.
--
-- ARGV holds six limits, and then steps, each of which is a name and its words. The reply is {the
-- number of lines, the last interruption, each reporter and its time, the lines that were asked for,
-- the service time of the last heartbeat that was written, the last restore, the store's last
-- start from disk with sessions, its last start of any kind, the unreported spans as "since:until"}.
local waits, reporters, deadlines, clock, nothing = unpack(KEYS)
local outage_ms, return_ms = tonumber(ARGV[1]), tonumber(ARGV[2])
local silent_ms, pruned = tonumber(ARGV[3]), tonumber(ARGV[4])
local kept_spans = tonumber(ARGV[5])
-- For how long a line of these kinds is kept, though its session is not open.
local kept_ms = { stuck = return_ms, ahead = tonumber(ARGV[6]) }
local held = redis.call("HMGET", clock, "beat_ms", "downtime_ms", "interrupted_ms", "unreported",
  "restored_ms", "loaded_ms", "booted_ms")
if not held[1] then return false end
local time = redis.call("TIME")
local gap = time[1] * 1000 + math.floor(time[2] / 1000) - held[1]
local now = held[1] - held[2] + ((gap < 0 or gap > outage_ms) and 0 or gap) -- in service time
local interrupted, unreported, lines = held[3], held[4] or "", {}

local function whole(ms) return string.format("%.0f", ms) end
-- A reporter that has not yet heard of an outage takes the time to be later than it is.
local function past(ms) return math.min(tonumber(ms), now) end
local function is_open(session) return redis.call("ZSCORE", deadlines, session) end
local function beginning(text)
  return redis.call("ZRANGEBYLEX", waits, "[" .. text .. "\n", "(" .. text .. "\v")
end

local steps = {}

function steps.read(session)
  for _, line in ipairs(beginning(session)) do lines[#lines + 1] = line end
end

function steps.settle(line) redis.call("ZREM", waits, line) end

function steps.add(session, kind, since, till, cause)
  if not (kept_ms[kind] or is_open(session)) then return end
  local start = session .. "\n" .. kind
  since, till = past(since), past(till)
  for _, line in ipairs(kind == "slow" and {} or beginning(start)) do -- a stretch that goes on
    local first, last = string.match(line, "^\n(%S+)\n(%S+)\n", #start + 1)
    since, till = math.min(since, tonumber(first)), math.max(till, tonumber(last))
    redis.call("ZREM", waits, line)
  end
  redis.call("ZADD", waits, 0, table.concat({ start, whole(since), whole(till), cause }, "\n"))
  if kind == "refused" then -- so that the sweep ends the stretch if nobody comes back
    redis.call("ZADD", deadlines, "LT", whole(till + return_ms), session)
  end
end

function steps.interrupt()
  interrupted = whole(now)
  redis.call("HSET", clock, "interrupted_ms", interrupted)
end

function steps.forget(reporter)
  local reported = redis.call("ZSCORE", reporters, reporter)
  if not reported then return end
  local spans = { whole(past(reported)) .. ":" .. whole(now) }
  for span in string.gmatch(unreported, "%S+") do
    if #spans < kept_spans then spans[#spans + 1] = span end
  end
  unreported = table.concat(spans, " ")
  redis.call("HSET", clock, "unreported", unreported)
  redis.call("ZREM", reporters, reporter)
  steps.interrupt()
end

function steps.report(reporter, till)
  local before = redis.call("ZSCORE", reporters, reporter)
  if not before or now - before > silent_ms then steps.interrupt() end
  redis.call("ZADD", reporters, "GT", whole(past(till)), reporter)
  -- Time that has since proved to be an outage was reported as if it had passed.
  for _, ahead in ipairs(redis.call("ZRANGEBYSCORE", reporters, "(" .. whole(now), "+inf")) do
    redis.call("ZADD", reporters, whole(now), ahead)
  end
  -- Look over some of the lines, for those of sessions that have ended or been erased.
  local first = now % math.max(redis.call("ZCARD", waits) - pruned + 1, 1)
  for _, line in ipairs(redis.call("ZRANGE", waits, first, first + pruned - 1)) do
    local session, kind, last = string.match(line, "^([^\n]*)\n(%S+)\n%S+\n(%S+)")
    local is_news = kept_ms[kind] and now < last + kept_ms[kind]
    if not (is_news or is_open(session)) then steps.settle(line) end
  end
end

local at, has_lines = 7, redis.call("ZCARD", waits) > 0
if ARGV[at] and ARGV[at] ~= "read" then
  redis.call("DEL", nothing) -- which counts as a write, after which a full server takes the rest
  has_lines = true
end
while has_lines and ARGV[at] do
  local words = tonumber(ARGV[at + 1])
  steps[ARGV[at]](unpack(ARGV, at + 2, at + 1 + words))
  at = at + words + 2
end
local times = redis.call("ZRANGE", reporters, 0, -1, "WITHSCORES")
local count = redis.call("ZCARD", waits)
return { count, interrupted, times, lines, held[1] - held[2], held[5], held[6], held[7], unreported }
