-- Keeps old workers from taking the pool's jobs, and answers how many calls they still run. The pause is dated ARGV[1]
-- ahead, so an old scheduler cannot lift it before then, and does lift it if the migration goes no further.
if not isOld() then return 0 end
call('HSET', KEYS[1], 'paused', '1', 'pausedAsOf', text(now + ARGV[1]))

-- A call whose lease has lapsed has no worker to wait for.
local calls = 0
for _, token in ipairs(call('HKEYS', oldLeases)) do
  if tonumber(call('ZSCORE', oldTimers, 'l' .. token) or 0) > now then calls = calls + 1 end
end
return calls
