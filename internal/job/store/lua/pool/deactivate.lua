-- Marks the pool inactive if it has no pod, and no job that is due within lookahead. From then on it counts as open only
-- for an entry of the fleet's index that is newer than epoch.
-- Answers inactive; waiting, if it has delayed jobs; and wake, the time of its next timer or expiry, if it has any.
local epoch, grace, tombstone, lookahead, batch = args()

-- An epoch is the time of joining, and whoever opened the pool may still be sending its first job.
if now - tonumber(epoch) < tonumber(grace) or pool.joined > tonumber(epoch) or pool.flags.shortening then return {} end
if pool.flags.outbox and call('EXISTS', outbox) == 1 then return {} end
if lanes or call('EXISTS', podNames, leases) > 0 or tasks.count('pending') > 0 then return {} end
-- Failures that are over their budget must yield as they age.
if pool.failedBytes > failedBudget() then return {} end
local timer = firstScore(timers)
if timer and timer - now < tonumber(lookahead) then return {} end

local wake = timer
for _, state in ipairs({ 'completed', 'archived' }) do
  local expiry = tasks.nextExpiry(state)
  wake = expiry and math.min(expiry, wake or expiry) or wake
end
if not wake then
  -- What is left in an index belongs to tasks that one of asynq's tools has deleted.
  for _, kind in ipairs({ 'succeeded', 'failed', 'cancelled' }) do
    for _, id in ipairs(call('ZRANGE', index(kind), '0', text(batch - 1))) do
      deleteLater(inputKey(id))
      deleteLater(resultKey(id))
      deleteLater(logKey(id))
      later('ZREM', index(kind), id)
    end
    if call('EXISTS', index(kind)) == 1 then return {} end
  end
  call('DEL', prefix .. 'changed')
  pool.resultBytes, pool.failedBytes = 0, 0
end
if not timer then pool.queuedBytes = 0 end

revisions.flush()
pool.left = math.max(pool.left, tonumber(epoch))
saveLimits()
setFlag('revoked', nil)
tasks.showPaused(false)
-- The hash outlasts any open that is still on its way with an older epoch.
if not wake then call('PEXPIRE', KEYS[1], tombstone) end
return { 'inactive', true, 'waiting', timer ~= nil, 'wake', wake and text(wake) or false }
