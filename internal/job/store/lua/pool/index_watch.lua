-- Notes that somebody watches the fleet's jobs for the given milliseconds. Answers the time now, and the time at which that
-- ends. KEYS: as for index_join.lua.
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
redis.call('HDEL', KEYS[3], '') -- see evenIfFull in prelude.lua
redis.call('SET', KEYS[5], string.format('%d', now + 1000 * ARGV[1]), 'PX', ARGV[1])
return { now, now + 1000 * ARGV[1] }
