-- Answers the pool's load and space, and pods: as JSON, a list of names and values for each.
local pods = call('SMEMBERS', podNames)
for i = 1, #pods do pods[i] = call('HGETALL', podKey(pods[i])) end
local reason, message = startError()

-- A job that is first in line has waited since it was due, or since a limit let it go.
local due, startable, waited = lanes and lanes.due() or tasks.count('pending'), 0, false
if due > 0 then startable = lanes and lanes.backlog() or due end
for id, released in pairs(startable == 0 and NONE or lanes and lanes.fronts() or { [tasks.front()] = 0 }) do
  local v = call('HMGET', tasks.key(id), 'nextAttempt', 'notBefore', 'created')
  if v[3] then waited = math.max(waited or 0, now - math.max(released, tonumber(v[1] or v[2] or v[3]))) end
end
return {
  'queued', due + tasks.count('scheduled'), 'backlog', startable, 'limited', due - startable, 'waited', waited,
  'running', tasks.count('active'), 'reason', reason, 'message', message,
  'unanswered', pool.flags.unanswered or false, 'pods', #pods > 0 and cjson.encode(pods) or '[]',
  'bytes', text(pool.queuedBytes + pool.resultBytes), 'failedBytes', text(pool.failedBytes), 'maxBytes', text(pool.maxBytes),
  'failedBudget', text(failedBudget()), 'outOfSpace', due > 0 and (isOutOfSpace() or wouldOverfillRedis()) or false,
}
