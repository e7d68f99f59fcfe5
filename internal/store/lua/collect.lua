-- Deletes expired results, and drains pods that are surplus or have idled too long. A pool that no
-- function names any longer keeps no idle pod.
-- Answers drained, the pods to delete; the pool's revision; and more, if the batch was full.
local superseded, batch = args()
if superseded == '1' then pool.min, pool.idle = 0, 0 end

local expired = redis.call('ZRANGEBYSCORE', prefix .. 'expiry', '-inf', now, 'LIMIT', 0, batch)
for _, id in ipairs(expired) do
  if not loadJob(id) then redis.call('ZREM', prefix .. 'expiry', id) end
end

local pods, ready = loadPods(), {}
for _, pod in ipairs(pods) do
  if pod.state == 'ready' then ready[#ready + 1] = pod end
end
table.sort(ready, function(a, b)
  if a.load ~= b.load then return tonumber(a.load) < tonumber(b.load) end
  return tonumber(a.released) < tonumber(b.released)
end)

local left, wanted = #ready, count('queued') > 0
for _, pod in ipairs(ready) do
  local idle = not wanted and tonumber(pod.load) == 0 and now - tonumber(pod.released) >= pool.idle
  if left > pool.max or (idle and left > pool.min) then
    drain(pod.name)
    pod.state = 'draining'
    left = left - 1
  end
end

local drained = {}
for _, pod in ipairs(pods) do
  if isDrained(pod) then drained[#drained + 1] = pod.name end
end
return pack({ drained = table.concat(drained, ' '), revision = pool.revision, more = #expired == tonumber(batch) })
