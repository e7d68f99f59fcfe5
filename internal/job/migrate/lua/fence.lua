-- Turns the pool's old hash into a string, on which every old script fails before it has changed anything. It then carries
-- over all but the jobs. Answers how many of those are left to convert.
--
-- The string stays for good. An old worker that found no hash would delete today's tasks as stale tickets.
local wasOld = isOld()
local podNames = prefix .. 'pods'
local holdsAny = wasOld and call('HEXISTS', KEYS[1], 'definition') == 1
  and countOldJobs() + call('EXISTS', podNames, tickets .. 'pending') > 0
if holdsAny then call('RENAME', KEYS[1], oldPool) end
call('SET', KEYS[1], 'migrated')
if not holdsAny then return countOldJobs() end

call('PERSIST', oldPool)
call('PERSIST', state)
call('HSET', oldPool, 'fenced', text(now))

if call('EXISTS', tickets .. 'pending') == 1 then call('RENAME', tickets .. 'pending', oldQueue) end
for _, id in ipairs(tasks.listActive()) do
  if isTicket(id) then
    tasks.remove(id, 'active')
    tasks.endLease(id)
    call('DEL', tasks.key(id))
  end
end

local flags = cjson.decode(call('HGET', state, 'flags') or '{}')
flags.unanswered = call('HGET', oldPool, 'unanswered') and true or flags.unanswered

-- No old worker can record an outcome any longer, so each is told to stop its calls. A running job keeps its slot until
-- the store retries it. One that has ended while its call ran gives its slot up here.
local leases, soleLease = call('HGETALL', oldLeases), call('HGET', oldPool, 'soleLease')
for i = 1, #leases, 2 do
  local token, jobID, name = leases[i], string.match(leases[i + 1], '^(%S+) (%S+)$')
  local job, pod = call('HMGET', prefix .. 'job:' .. jobID, 'state', 'attempt'), prefix .. 'pod:' .. name
  call('PUBLISH', 'fnfleet:' .. fleet .. ':stop', token)
  if job[1] == 'running' and job[2] == token then
    if token == soleLease then flags.soleLease = taskOf(jobID) end
  elseif call('EXISTS', pod) == 1 then
    call('ZADD', prefix .. 'ready', 'XX', text(call('HINCRBY', pod, 'load', '-1')), name)
    call('HDEL', pod, 'limit')
  end
end
if next(flags) then call('HSET', state, 'flags', cjson.encode(flags)) end

for _, name in ipairs(call('SMEMBERS', podNames)) do
  local reservedUntil = call('ZSCORE', oldTimers, 'p' .. name)
  if reservedUntil then call('ZADD', timers, reservedUntil, 'p' .. name) end
end
for _, name in ipairs({ 'failures', 'retryAt', 'startReason', 'startMessage', 'startTimedOut' }) do
  local value = call('HGET', oldPool, name)
  if value then call('HSET', state, name, value) end
end
-- A lease that ends at the end of the last grace gets no further one: see the store's recover.lua.
call('HSET', state, 'graceEnd', text(now))
return countOldJobs()
