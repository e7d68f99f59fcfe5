-- Answers the pool's load, and pods: as JSON, a list of names and values for each.
local pods = call('SMEMBERS', podNames)
for i = 1, #pods do pods[i] = call('HGETALL', podKey(pods[i])) end
local reason, message = startError()
return {
  'queued', count('queued') + count('held'), 'running', count('running'), 'reason', reason, 'message', message,
  'unanswered', pool.unanswered, 'pods', #pods > 0 and cjson.encode(pods) or '[]',
}
