-- Replaces a schedule's state, unless that or its line has changed since they were read. Answers 1 if the new state stands.
-- at is when the schedule has work for a dispatcher, or empty.
local lines, states, due = unpack(KEYS)
local id, line, old, new, at, channel = unpack(ARGV)

local stored = redis.call('HGET', states, id) or ''
if stored == new then return 1 end
if stored ~= old or redis.call('HGET', lines, id) ~= line then return 0 end

redis.call('HSET', states, id, new)
if at == '' then
  redis.call('ZREM', due, id)
  return 1
end
-- Dispatchers sleep until the first entry is due, so only an entry that goes ahead of that is news to them.
local first = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
redis.call('ZADD', due, at, id)
if not first or tonumber(at) < tonumber(first) then redis.call('PUBLISH', channel, '') end
return 1
