-- Answers leases: as JSON, the names and values of up to so many.
local most = args()

local found = {}
for i, lease in ipairs(call('HVALS', leases)) do
  if i > tonumber(most) then break end
  local id, pod = string.match(lease, '^(%S+) (%S+)$')
  local v = call('HMGET', tasks.key(id), 'worker', 'started')
  found[i] = { job = poolID .. '-' .. id, pod = pod, worker = v[1] or '', started = v[2] or '' }
end
return { 'leases', #found > 0 and cjson.encode(found) or '[]' }
