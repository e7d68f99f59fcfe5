-- Reads the keys of the embedded Redis that have changed since the last run, all at one moment.
-- Answers a list with a list for each key: its name, its type, its PTTL, and then its content, flat.
local readers = {
  string = function(key) return { redis.call('GET', key) } end,
  hash = function(key) return redis.call('HGETALL', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  set = function(key) return redis.call('SMEMBERS', key) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  none = function() return {} end,
}

local answer = {}
for i, key in ipairs(redis.call('TAKECHANGEDKEYS')) do
  local kind = redis.call('TYPE', key).ok
  local entry = { key, kind, string.format('%d', redis.call('PTTL', key)) }
  for n, word in ipairs(readers[kind](key)) do entry[n + 3] = word end
  answer[i] = entry
end
return answer
