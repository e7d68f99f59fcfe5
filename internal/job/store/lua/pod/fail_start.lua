-- Records that a reserved pod did not start, and backs the pool off. With no ready pod, synchronous
-- jobs fail with the cause, and so do all due jobs if the cause is permanent. None fails while the pool is paused.
-- kind is permanent, passing, or stall for a pod that stays reserved. Answers more if the batch was full.
local name, reason, message, timedOut, kind, firstPause, longestPause, batch = args()

if call('HGET', podKey(name), 'state') == 'starting' then
  if kind == 'stall' then call('HSET', podKey(name), 'stalled', '1') else drain(name) end
  -- Pods that were started together fail together, and count once.
  if now >= pool.retryAt then
    local failures = math.min(call('HINCRBY', KEYS[1], 'failures', 1), 20)
    pool.retryAt = now + math.min(tonumber(firstPause) * 2 ^ (failures - 1), tonumber(longestPause))
  end
  call('HSET', KEYS[1], 'retryAt', pool.retryAt, 'startReason', reason, 'startMessage', message, 'startTimedOut', timedOut)
end
if pool.paused or not startError() then return {} end

local ids
if kind == 'permanent' then
  ids = call('ZRANGE', index('queued'), 0, tonumber(batch) - 1)
else
  ids = call('SMEMBERS', prefix .. 'sync')
end
local failed = 0
for _, id in ipairs(ids) do
  local job = loadJob(id)
  if job and (job.state == 'queued' or job.state == SCHEDULED and call('HEXISTS', job.key, 'followed') == 1) then
    abort(job, 'failed', reason, message, 'timedOut', timedOut)
    failed = failed + 1
  end
end
return { 'more', kind == 'permanent' and failed == tonumber(batch) }
