-- Deletes what is left of the old format, once a pool's jobs are converted and the store has opened it.
-- Answers 1 if the pool is in use, 0 if it held nothing, and -1 if a failover has undone some of its migration.
local unfinished = countOldJobs() + call('EXISTS', oldQueue) > 0 or call('HEXISTS', state, 'definition') == 0
if isOld() or unfinished and call('EXISTS', oldPool) == 1 then return -1 end
call('DEL', oldPool, oldTimers, oldLeases, prefix .. 'sync', prefix .. 'changes', prefix .. 'expiry', prefix .. 'waiting')
call('DEL', tickets .. 'processed', tickets .. 'failed')
call('SET', KEYS[1], 'migrated') -- a write in any case, for a WAIT that follows
return call('EXISTS', state)
