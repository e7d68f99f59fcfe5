-- Records that a reserved pod did not start, and backs the pool off. With no ready pod, synchronous
-- jobs fail with the cause, and so do all due jobs if the cause is permanent. None fails while the pool is paused,
-- or is a canary's: those move to the old revision.
-- kind is permanent, passing, or stall for a pod that stays reserved. Answers more if the batch was full.
local name, reason, message, timedOut, kind, firstPause, longestPause, batch = args()

if call('HGET', podKey(name), 'state') == 'starting' then
  if kind == 'stall' then call('HSET', podKey(name), 'stalled', '1') else drain(name) end
  noteBadStart()
  -- Pods that were started together fail together, and count once.
  if kind ~= 'stall' then revisions.countBadStarts((kind == 'permanent' or timedOut == '1') and 3 or now >= pool.retryAt and 1 or 0) end
  if now >= pool.retryAt then
    local failures = math.min(call('HINCRBY', KEYS[1], 'failures', 1), 20)
    pool.retryAt = now + math.min(tonumber(firstPause) * 2 ^ (failures - 1), tonumber(longestPause))
  end
  call('HSET', KEYS[1], 'retryAt', pool.retryAt, 'startReason', reason, 'startMessage', message, 'startTimedOut', timedOut)
end
if pool.paused or pool.flags.trial or not startError() then return {} end

local function fail(job)
  set(job, 'timedOut', timedOut == '1' and '1')
  abort(job, 'failed', reason, message)
end

if kind ~= 'permanent' then
  for _, id in ipairs(call('ZRANGE', index('sync'), '0', '-1')) do
    local job = loadJob(id)
    if job and (isDue(job) or job.state == 'scheduled' and job.followed) then fail(job) end
  end
  return {}
end
for _ = 1, tonumber(batch) do
  local id = popJobs(1)[1]
  if not id then return {} end
  local job = loadJob(id)
  if job and isDue(job) and not job.outcome then
    job.state = 'scheduled' -- it is in no list
    fail(job)
  end
end
return { 'more', true }
