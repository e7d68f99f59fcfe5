-- Extends a reservation. Answers ok unless it has lapsed.
local name, ttl = args()

if redis.call('HGET', podKey(name), 'state') ~= 'starting' then return '' end
redis.call('ZADD', timers, now + tonumber(ttl), 'p' .. name)
return pack({ ok = true })
