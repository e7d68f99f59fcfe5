-- Binds an idempotency key for the given milliseconds, unless it is bound. Answers the binding. A repeat does not extend
-- it, so that it never outlives the record of its job.
local proposal, ttl = unpack(ARGV)

-- With NX, a full Redis would refuse a repeat too.
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('SET', KEYS[1], proposal, 'PX', ttl) end
return redis.call('GET', KEYS[1])
