-- Answers the pool's load, and pods: as JSON, a list of names and values for each.
local pods = call('SMEMBERS', podNames)
for i = 1, #pods do pods[i] = call('HGETALL', podKey(pods[i])) end
local reason, message = startError()

-- The job that is first in line has waited since it was due.
local backlog, waited = count('queued'), false
if backlog > 0 then
  local first = string.match(tasks.next() or call('ZRANGE', index('queued'), '0', '0')[1], '^[^.]*')
  local v = call('HMGET', jobKey(first), 'notBefore', 'created')
  waited = v[2] and math.max(0, now - (v[1] or v[2]))
end
return {
  'queued', backlog + count(SCHEDULED), 'backlog', backlog, 'waited', waited, 'running', count('running'), 'reason', reason, 'message', message,
  'unanswered', pool.unanswered, 'pods', #pods > 0 and cjson.encode(pods) or '[]',
}
