-- Forgets a claimed pod that another pool has entered, which makes room for its successor.
local name, claimant = args()

if call('HGET', podKey(name), 'claimant') == claimant then
  call('DEL', podKey(name))
  call('SREM', podNames, name)
  call('ZREM', readyPods, name)
  call('ZREM', timers, 'p' .. name)
end
return {}
