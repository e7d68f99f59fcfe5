-- Forgets a drained pod that the backend has deleted, which makes room for another.
local name = args()

local pod = load(podKey(name))
if pod and isDrained(pod) then
  redis.call('DEL', podKey(name))
  redis.call('SREM', podNames, name)
  ring()
end
return ''
