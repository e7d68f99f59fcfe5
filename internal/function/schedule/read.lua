-- Answers the time in microseconds, and a schedule's line and state as of then. Either may be empty.
local clock = redis.call('TIME')
local now = string.format('%d', tonumber(clock[1]) * 1000000 + tonumber(clock[2]))
return { now, redis.call('HGET', KEYS[1], ARGV[1]) or '', redis.call('HGET', KEYS[2], ARGV[1]) or '' }
