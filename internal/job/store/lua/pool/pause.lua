-- Pauses or resumes the pool, as its function was at a time.
local paused, asOf, tombstone = args()

if notePause(paused, asOf) then notifyWorkers() end
-- The pool has retired, or is about to be opened.
if pool.joined == 0 then call('PEXPIRE', KEYS[1], tombstone) end
return {}
