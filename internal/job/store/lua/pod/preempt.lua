-- Drains the least loaded pod, so that another pool of the function can have one, unless a pod drains already. With a
-- slice, a pod that has work keeps it until it has been ready for that long, and for four times as long as its start took.
-- A newer revision may also take a pod that has not started within the slice. That time doubles with each start that is cut
-- short, so that a slow one ends some day, unless starts fail anyway.
-- Answers drained, the name of a pod that can be deleted now.
local slice, forNewer = args()
slice = tonumber(slice)
local cutShort = pool.flags.cutShort or 0
local startSlice = pool.retryAt > 0 and slice or slice * 2 ^ cutShort

local victim
for _, pod in ipairs(loadPods()) do
  if pod.state == 'draining' then return { 'drained', isDrained(pod) and pod.name } end
  local created, readied, stalled = unpack(call('HMGET', podKey(pod.name), 'created', 'readied', 'stalled'))
  local idle = pod.state == 'ready' and pod.load == 0 and (pool.paused or dueJobs() == 0 or isOutOfSpace())
  local served = readied and pod.state == 'ready' and now - readied >= math.max(slice, slice > 0 and 4 * (readied - created) or 0)
  local slow = pod.state == 'starting' and (stalled or forNewer == '1') and now - created >= startSlice
  if (idle or served or slow) and (not victim or pod.load < victim.load) then victim = pod end
end
if not victim then return {} end
if victim.state == 'starting' and slice > 0 then
  setFlag('cutShort', math.min(cutShort + 1, 10))
  noteBadStart()
end
drain(victim.name)
return { 'drained', victim.load == 0 and victim.name }
