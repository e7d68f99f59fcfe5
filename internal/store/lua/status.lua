-- Answers the pool's load, and pods, which holds each pod's packed record under its name.
local pods = {}
for _, pod in ipairs(loadPods()) do pods[pod.name] = pack(pod) end
local reason, message = startError()
return pack({
  queued = count('queued') + count('held'), running = count('running'), reason = reason, message = message, pods = pack(pods),
})
