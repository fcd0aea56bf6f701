-- Compare-and-append, for many logs at once.
--
-- For each log in KEYS, ARGV holds the record that must be its last ("" for no log), then the
-- number of commands to run if it is, then each command as its length and its words. That record
-- holds the hash of the one before, so comparing it compares the whole log.
--
-- An error would undo nothing, so nothing may fail after the first write. A full server refuses
-- only that one, and lets a script that has written run to its end.
local appended, at = {}, 1
for n, log in ipairs(KEYS) do
  local unchanged = (redis.call("LINDEX", log, -1) or "") == ARGV[at]
  local commands = tonumber(ARGV[at + 1])
  at = at + 2
  for _ = 1, commands do
    local length = tonumber(ARGV[at])
    if unchanged then redis.call(unpack(ARGV, at + 1, at + length)) end
    at = at + length + 1
  end
  appended[n] = unchanged and 1 or 0
end
return appended
