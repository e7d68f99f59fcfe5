-- Extends a reservation. Answers ok unless it has lapsed.
local name, ttl = args()

if call('HGET', podKey(name), 'state') ~= 'starting' then return {} end
call('ZADD', timers, now + tonumber(ttl), 'p' .. name)
return { 'ok', true }
