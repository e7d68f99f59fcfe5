-- Takes a pod out of service. Answers drained if it can be deleted now.
local name = args()

if call('SISMEMBER', podNames, name) == 1 then drain(name) end
local pod = loadPod(name)
return { 'drained', not pod or isDrained(pod) }
