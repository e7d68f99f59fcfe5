-- Notes in jobs' records how long an idempotency key names them, so that they stay for that long and never run again.
-- ARGV holds the id of each job, and that time from now.
for i = 1, #ARGV, 2 do
  local key, bound = tasks.key(taskOf(ARGV[i])), now + ARGV[i + 1]
  local job = call('HMGET', key, 'created', 'bound')
  if job[1] and bound > tonumber(job[2] or 0) then call('HSET', key, 'bound', text(bound)) end
end
return 0
