-- Takes a ready pod of a generic pool out of service for claimant, who has until its reservation lapses to
-- move it to another pool. Answers its Endpoint, if there is one.
local claimant, ttl = args()

local function answer(name)
  local address, secret, attachable = unpack(call('HMGET', podKey(name), 'address', 'secret', 'attachable'))
  return { 'name', name, 'address', address, 'secret', secret, 'attachable', attachable }
end

for _, name in ipairs(call('SMEMBERS', podNames)) do
  if call('HGET', podKey(name), 'claimant') == claimant then return answer(name) end
end
local name = call('ZRANGE', readyPods, '0', '0')[1]
if not name then return {} end
call('HSET', podKey(name), 'state', 'starting', 'claimant', claimant)
call('ZREM', readyPods, name)
call('ZADD', timers, now + tonumber(ttl), 'p' .. name)
return answer(name)
