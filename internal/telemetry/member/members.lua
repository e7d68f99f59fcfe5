-- Forgets the members that have fallen silent, and then enters one, removes one, or lists each one's record and time.
-- KEYS: the hash of records, and the sorted set of times, in milliseconds.
local action, silence, name, record = unpack(ARGV)

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- As the first write, this also lets the script run in a full Redis.
local function forget(member)
  redis.call('HDEL', KEYS[1], member)
  redis.call('ZREM', KEYS[2], member)
end
forget(action == 'remove' and name or '')
for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', string.format('%d', now - silence))) do forget(member) end

local answer = {}
if action == 'enter' then
  redis.call('HSET', KEYS[1], name, record)
  redis.call('ZADD', KEYS[2], string.format('%d', now), name)
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, silence) end
elseif action == 'list' then
  answer = redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES')
  for i = 1, #answer, 2 do answer[i] = redis.call('HGET', KEYS[1], answer[i]) or '' end
end
return answer
