-- Notes that the pool needs a pod, and that the function's other pools hold its pods.max. It gives up the reservation
-- that claimant has made under name, if there is one. Workers ask again after pause, and the need is forgotten after ttl.
-- Answers yields if the pool must take no pod from the others.
local name, claimant, pause, ttl, isNewest = args()

if call('HGET', podKey(name), 'claimant') == claimant then
  call('DEL', podKey(name))
  call('SREM', podNames, name)
  call('ZREM', timers, 'p' .. name)
end
if isNewest ~= '1' and tonumber(pool.flags.yieldsUntil or 0) > now then
  call('DEL', prefix .. 'wantsPod')
  setFlag('blockedUntil', text(now + 1000 * ttl))
  return { 'yields', true }
end
local since = call('GET', prefix .. 'wantsPod')
call('SET', prefix .. 'wantsPod', since or text(now), 'PX', ttl)
setFlag('blockedUntil', text(now + pause))
if not since then publish('timers', poolID) end
return {}
