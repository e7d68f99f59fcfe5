-- Enters a cached result in a pool, unless that has it. KEYS[1] is the pool's index of them, by when each expires.
local digest, expires, cost = unpack(ARGV)
local prefix = string.sub(KEYS[1], 1, -#'cached' - 1)
local key, bytes = prefix .. 'cache:' .. digest, prefix .. 'cachedBytes'

if redis.call('EXISTS', key) == 1 then return 0 end
redis.call('HDEL', bytes, '') -- so that a full Redis takes the rest: the old copy goes next
redis.call('HSET', key, unpack(ARGV, 4))
redis.call('PEXPIREAT', key, string.format('%d', math.ceil(expires / 1000)))
redis.call('ZADD', KEYS[1], expires, digest)
if redis.call('HSETNX', bytes, digest, cost) == 1 then redis.call('HINCRBY', bytes, 'total', cost) end
local last = string.format('%d', math.ceil(redis.call('ZRANGE', KEYS[1], '-1', '-1', 'WITHSCORES')[2] / 1000))
redis.call('PEXPIREAT', KEYS[1], last)
redis.call('PEXPIREAT', bytes, last)
return 1
