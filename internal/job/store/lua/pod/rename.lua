-- Gives a reservation the name of the pod that was claimed for it. Answers ok unless it has lapsed.
local old, new, ttl = args()

if call('HGET', podKey(old), 'state') == 'starting' then
  call('RENAME', podKey(old), podKey(new))
  call('HSET', podKey(new), 'name', new)
  call('SREM', podNames, old)
  call('SADD', podNames, new)
  call('ZREM', timers, 'p' .. old)
  call('ZADD', timers, now + tonumber(ttl), 'p' .. new)
end
return { 'ok', call('HGET', podKey(new), 'state') == 'starting' }
