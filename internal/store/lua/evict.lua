-- Takes a pod out of service. Answers drained if it can be deleted now.
local name = args()

if redis.call('SISMEMBER', podNames, name) == 1 then drain(name) end
local pod = load(podKey(name))
return pack({ drained = not pod or isDrained(pod) })
