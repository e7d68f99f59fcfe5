-- Extends leases. Answers, as names of fields, the tokens whose attempts should stop.
local list = { args() }
local ttl = tonumber(list[1])

local stop = {}
for i = 2, #list do
  local token = list[i]
  local lease = call('HGET', leases, token)
  if lease then call('ZADD', timers, now + ttl, 'l' .. token) end
  append(stop, token, not lease or call('HGET', jobKey(string.match(lease, '^%S+')), 'state') ~= 'running')
end
return stop
