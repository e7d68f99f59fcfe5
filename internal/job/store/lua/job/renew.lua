-- Extends leases. Each has four arguments: its token, the ids of its call and its job, and how long it lasts.
-- Answers, for the token of each attempt that should end, stop or adopted.
local list, ending, tokens = { args() }, {}, {}
for i = 1, #list, 4 do tokens[#tokens + 1] = list[i] end
local held = call('HMGET', leases, unpack(tokens))
for i = 1, #list, 4 do
  local token, callID, id, ttl = unpack(list, i, i + 3)
  local v = call('HMGET', tasks.key(id), 'outcome', 'call', 'created', 'detached')
  if held[(i + 3) / 4] then
    if v[4] ~= token then tasks.lease(id, now + ttl) end
    append(ending, token, (v[1] or not v[3]) and 'stop')
  else
    append(ending, token, v[2] == callID and 'adopted' or 'stop')
  end
end
return ending
