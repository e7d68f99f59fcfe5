-- Binds an idempotency key unless it is bound, and keeps it for at least the given milliseconds.
-- Answers the binding.
local proposal, ttl = unpack(ARGV)

-- With NX, a full Redis would refuse a repeat too.
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('SET', KEYS[1], proposal) end
if redis.call('PTTL', KEYS[1]) < tonumber(ttl) then redis.call('PEXPIRE', KEYS[1], ttl) end
return redis.call('GET', KEYS[1])
