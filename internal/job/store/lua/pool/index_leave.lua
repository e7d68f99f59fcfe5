-- Sets when to visit an inactive pool, or with wake 0 removes it, unless it has joined again since epoch.
-- Answers 1 if the pool is out of the index. KEYS: as for index_join.lua.
local id, epoch, wake = unpack(ARGV)

local entry = redis.call('HGET', KEYS[1], id)
if entry and string.match(entry, '^%d+') ~= epoch then return 0 end
if entry and wake ~= '0' then
  redis.call('ZADD', KEYS[2], wake, id)
  return 0
end
redis.call('HDEL', KEYS[1], id)
redis.call('ZREM', KEYS[2], id)
return 1
