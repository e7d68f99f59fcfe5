-- Deletes expired results, and drains pods that are surplus or have idled too long. A pool that no
-- function names any longer keeps no idle pod, nor a stalled one that no job waits for. Such a pool is given
-- the controls that its function has as of revision, unless that is 0.
-- Answers drained, the pods to delete; the pool's revision; and more, if the batch was full.
local superseded, batch, revision, retry, starts = args()
local min, idleTimeout = numbers('min', 'idle')
if superseded == '1' then min, idleTimeout = 0, lanes and lanes.due() > 0 and idleTimeout or 0 end

if revision ~= '0' and tonumber(revision) >= pool.revision and pool.joined > 0 and setControls(retry, starts) then notifyWorkers() end
setFlag('superseded', limits and superseded == '1')
if pool.flags.trial and superseded == '1' and (revision == '0' or tonumber(revision) > pool.revision) then -- no verdict will come
  setFlag('trial', nil)
  notifyWorkers()
end

local more = yieldFailures(batch)
for _, state in ipairs({ 'completed', 'archived' }) do
  local expired = tasks.expired(state, now, batch)
  more = more or #expired == tonumber(batch)
  for _, id in ipairs(expired) do
    local job = loadJob(id)
    if job and job.outcome then
      forget(job, 'expired')
    else
      tasks.remove(id, state)
      if job and job.state == state then abort(job, 'cancelled', 'Cancelled', 'its task was archived with a tool of asynq') end
    end
  end
end

-- After a retention time has been lowered, this walks the ended jobs by creation time, and brings their expiry forward.
if pool.flags.shortening then
  local kind, from = string.match(pool.flags.shortening, '(%S+) (%S+)')
  local flat = call('ZRANGEBYSCORE', index(kind), '(' .. from, '+inf', 'WITHSCORES', 'LIMIT', '0', batch)
  for i = 1, #flat, 2 do
    local job = findJob(flat[i])
    if job and not job.expired and expiryOf(job) < tonumber(job.expires) then
      set(job, 'expires', text(expiryOf(job)))
      tasks.retain(job.id, job.state, job.expires)
    end
  end
  local nextKind = ({ succeeded = 'failed', failed = 'cancelled' })[kind]
  setFlag('shortening', #flat == 2 * batch and kind .. ' ' .. text(tonumber(flat[#flat]) - 1) or nextKind and nextKind .. ' 0')
  more = true
end

local pods, ready, wanted = loadPods(), {}, not pool.paused and backlog() > 0 and not isOutOfSpace()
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
return { 'drained', table.concat(drained, ' '), 'revision', pool.revision, 'more', more }
