-- Forgets a drained pod that the backend has deleted, which makes room for another.
local name = args()

if isDrained(loadPod(name)) then
  call('DEL', podKey(name))
  call('SREM', podNames, name)
  notifyWorkers()
end
return {}
