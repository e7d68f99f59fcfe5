-- Deletes expired results, and drains pods that are surplus or have idled too long. A pool that no
-- function names any longer keeps no idle pod, nor a stalled one that no job waits for.
-- Answers drained, the pods to delete; the pool's revision; and more, if the batch was full.
local superseded, batch = args()
local min, idleTimeout = numbers('min', 'idle')
if superseded == '1' then min, idleTimeout = 0, 0 end

local expired = call('ZRANGEBYSCORE', prefix .. 'expiry', '-inf', now, 'LIMIT', 0, batch)
for _, id in ipairs(expired) do
  if not loadJob(id) then later('ZREM', prefix .. 'expiry', id) end
end

local pods, ready, wanted = loadPods(), {}, not pool.paused and count('queued') > 0
for _, pod in ipairs(pods) do
  if pod.state == 'ready' then
    ready[#ready + 1] = pod
  elseif superseded == '1' and not wanted and call('HEXISTS', podKey(pod.name), 'stalled') == 1 then
    drain(pod.name)
    pod.state = 'draining'
  end
end
table.sort(ready, function(a, b)
  if a.load ~= b.load then return a.load < b.load end
  return a.released < b.released
end)

local left = #ready
for _, pod in ipairs(ready) do
  local idle = not wanted and pod.load == 0 and now - pod.released >= idleTimeout
  if left > pool.max or (idle and left > min) then
    drain(pod.name)
    pod.state = 'draining'
    left = left - 1
  end
end

local drained = {}
for _, pod in ipairs(pods) do
  if isDrained(pod) then drained[#drained + 1] = pod.name end
end
return { 'drained', table.concat(drained, ' '), 'revision', pool.revision, 'more', #expired == tonumber(batch) }
