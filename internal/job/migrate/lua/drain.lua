-- Keeps old workers from taking the pool's jobs, and answers how many calls they still run. The pause is dated ARGV[1]
-- ahead, so an old scheduler cannot lift it before then, and does lift it if the migration goes no further.
if not isOld() then return 0 end
call('HSET', KEYS[1], 'paused', '1', 'pausedAsOf', text(now + ARGV[1]))
return countLiveCalls()
