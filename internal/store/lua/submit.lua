-- Records a job and, unless it is delayed, enqueues its ticket.
-- Answers the job, or refused: closed, full or bytes.
local id, name, revision, input, timeout, maxAttempts, maxOutput, delay, deadline, keep, keepSuccess, maxBytes, inbox = args()

local job = loadJob(id)
if job then return describe(job, 'log') end
if not isOpen(revision) then return pack({ refused = 'closed' }) end
if count('queued') + count('held') >= pool.maxQueued then return pack({ refused = 'full', limit = pool.maxQueued }) end
if pool.bytes + #input > tonumber(maxBytes) then return pack({ refused = 'bytes' }) end

local delayed = tonumber(delay) > 0
job = {}
save(jobKey(id), job, {
  v = FORMAT, id = id, ['function'] = name, state = delayed and 'held' or 'queued',
  generation = delayed and '0' or '1', attempts = '0', maxAttempts = maxAttempts,
  timeout = timeout, maxOutput = maxOutput, size = #input, keep = keep,
  keepSuccess = keepSuccess ~= keep and keepSuccess or nil,
  created = now, changed = now, deadline = now + tonumber(deadline),
  notBefore = delayed and now + tonumber(delay) or nil,
  sync = inbox ~= '' and '1' or nil, inboxes = inbox ~= '' and inbox or nil,
})
redis.call('SET', inputKey(id), input)
addBytes(#input)
redis.call('ZADD', index(job.state), now, id)
redis.call('ZADD', timers, job.notBefore or job.deadline, 'j' .. id)
if job.sync then redis.call('SADD', prefix .. 'sync', id) end
publish('changes', poolID)

if delayed then
  -- A worker that looks learns when to look again.
  if firstScore(timers) == job.notBefore then publish('work', poolID) end
  return describe(job, 'summary')
end

runAsynq()
local reason, message = startError()
if job.sync and reason and now < pool.retryAt then
  abort(job, 'failed', reason, message)
else
  ring()
end
return describe(job, 'summary')
