-- Marks the pool inactive if it has no pod and no unfinished job. From then on it counts as open
-- only for an entry of the fleet's index that is newer than epoch.
-- Answers inactive, and wake, the time at which its next result expires, if it has any.
local epoch, grace, tombstone = args()

-- An epoch is the time of joining, and whoever opened the pool may still be sending its first job.
if now - tonumber(epoch) < tonumber(grace) or pool.joined > tonumber(epoch) then return {} end
if call('EXISTS', timers, podNames) > 0 then return {} end

call('HSET', KEYS[1], 'left', math.max(pool.left, tonumber(epoch)))
tasks.purge()
local wake = firstScore(prefix .. 'expiry')
-- The hash outlasts any open that is still on its way with an older epoch.
if not wake then call('PEXPIRE', KEYS[1], tombstone) end
return { 'inactive', true, 'wake', wake or false }
