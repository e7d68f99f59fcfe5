-- Takes the fleet from one stage of its migration to the next. ARGV[1] names the action, and ARGV[2] and ARGV[3] are what
-- the marker says while the migration is under way and once it has ended.
--
-- The old index was the hash "pools" and the sorted set "visits". Both become strings, on which old roles fail. Were
-- visits merely gone, an old scheduler would see no pool in use, and delete the code that queued jobs need.
local marker, visits, oldIndex, index, waiters = unpack(KEYS)
local action, underWay, ended, poolID, value = unpack(ARGV)

-- A full Redis refuses a script's first write if that could take memory, and none after it.
redis.call('HDEL', oldIndex, '')
local fenced = redis.call('TYPE', marker).ok == 'string'

-- Answers the pools that old workers may serve.
if action == 'active' then return fenced and {} or redis.call('ZRANGEBYSCORE', visits, '0', '0') end

-- Keeps old roles from opening a pool. Answers the pools that they had.
if action == 'fence' then
  if not fenced then
    if redis.call('EXISTS', marker) == 1 then redis.call('RENAME', marker, oldIndex) end
    redis.call('SET', marker, underWay)
    redis.call('SET', visits, 'migrated')
  end
  return redis.call('HKEYS', oldIndex)
end

-- Gives a pool of a function a place in today's index. The store opens such a pool whatever its limit on pools, and in a full Redis.
if action == 'enter' then redis.call('HSETNX', index, poolID, '0 ' .. value) end

-- Notes, for so many milliseconds, that old dispatchers wait for jobs of a pool.
if action == 'relay' then
  redis.call('SADD', waiters, poolID)
  redis.call('PEXPIRE', waiters, value)
end

if action == 'end' and fenced and redis.call('GET', marker) == underWay then
  redis.call('SET', marker, ended)
  redis.call('DEL', oldIndex)
end
return {}
