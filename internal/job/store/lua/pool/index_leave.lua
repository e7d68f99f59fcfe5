-- Sets when to visit an inactive pool, or with wake 0 removes it, unless it has joined again since epoch.
-- Answers 1 if the pool is out of the index. KEYS: as for index_join.lua.
local entries, visits, _, waiting, _, siblings = unpack(KEYS)
local id, epoch, wake, hasJobs = unpack(ARGV)

local entry = redis.call('HGET', entries, id)
if entry and string.match(entry, '^%d+') ~= epoch then return 0 end
redis.call('SREM', waiting, id)
if entry and wake ~= '0' then
  redis.call('ZADD', visits, wake, id)
  if hasJobs == '1' then redis.call('SADD', waiting, id) end
  return 0
end
redis.call('HDEL', entries, id)
redis.call('ZREM', visits, id)
redis.call('SREM', siblings, id)
return 1
