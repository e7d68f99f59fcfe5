-- Puts off the schedules that are due for a dispatcher by a lease. Answers the microseconds until the next is due, or -1 if
-- there is none, and then their ids.
local due, most, lease = KEYS[3], ARGV[1], ARGV[2]
if redis.call('EXISTS', due) == 0 then return { '-1' } end

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
local answer = { '' }
for i, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', string.format('%d', now), 'LIMIT', 0, most)) do
  redis.call('ZADD', due, string.format('%d', now + tonumber(lease)), id)
  answer[i + 1] = id
end
answer[1] = string.format('%d', math.max(0, tonumber(redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]) - now))
return answer
