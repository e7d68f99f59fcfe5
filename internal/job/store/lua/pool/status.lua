-- Answers the pool's load and space, and pods: as JSON, a list of names and values for each.
local pods = call('SMEMBERS', podNames)
for i = 1, #pods do pods[i] = call('HGETALL', podKey(pods[i])) end
local reason, message = startError()

-- The job that is first in line has waited since it was due.
local due, waited = tasks.count('pending'), false
if due > 0 then
  local v = call('HMGET', tasks.key(tasks.front()), 'notBefore', 'created')
  waited = v[2] and math.max(0, now - (v[1] or v[2]))
end
return {
  'queued', due + tasks.count('scheduled'), 'backlog', due, 'waited', waited, 'running', tasks.count('active'), 'reason', reason, 'message', message,
  'unanswered', pool.flags.unanswered or false, 'pods', #pods > 0 and cjson.encode(pods) or '[]',
  'bytes', text(pool.queuedBytes + pool.resultBytes), 'failedBytes', text(pool.failedBytes), 'maxBytes', text(pool.maxBytes),
  'failedBudget', text(failedBudget()), 'outOfSpace', due > 0 and (isOutOfSpace() or wouldOverfillRedis()) or false,
}
