-- Drains the least loaded pod, so that another pool of the function can have one, unless a pod drains already. With a
-- slice, a pod that has work keeps it until it has been ready for that long, and for four times as long as its start took.
-- Answers drained, the name of a pod that can be deleted now.
local slice = tonumber((args()))

local victim
for _, pod in ipairs(loadPods()) do
  if pod.state == 'draining' then return { 'drained', isDrained(pod) and pod.name } end
  local times = call('HMGET', podKey(pod.name), 'created', 'readied', 'stalled')
  local idle = pod.state == 'ready' and pod.load == 0 and (pool.paused or backlog() == 0 or isOutOfSpace())
  local served = times[2] and pod.state == 'ready' and now - times[2] >= math.max(slice, slice > 0 and 4 * (times[2] - times[1]) or 0)
  local stuck = pod.state == 'starting' and times[3] and now - times[1] >= slice
  if (idle or served or stuck) and (not victim or pod.load < victim.load) then victim = pod end
end
if not victim then return {} end
drain(victim.name)
return { 'drained', victim.load == 0 and victim.name }
