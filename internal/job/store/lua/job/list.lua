-- Finds up to limit jobs in each named index, from a time back, inclusive, looking at no more than window.
-- owner and reason select jobs unless they are empty. Answers ids, as names of fields, with their times, and
-- horizon if the window ended first: jobs of that time and before it may be missing.
local list = { args() }
local from, limit, window, owner, reason = list[1], tonumber(list[2]), tonumber(list[3]), list[4], list[5]

local function selects(id)
  if owner == '' and reason == '' then return true end
  local v = call('HMGET', jobKey(id), 'owner', 'reason')
  return (owner == '' or v[1] == owner) and (reason == '' or v[2] == reason)
end

local found, horizon = {}, false
for i = 6, #list do
  local flat, n = call('ZREVRANGEBYSCORE', prefix .. list[i], from, '-inf', 'WITHSCORES', 'LIMIT', 0, window), 0
  for j = 1, #flat, 2 do
    if n < limit and selects(flat[j]) then
      append(found, flat[j], tonumber(flat[j + 1]))
      n = n + 1
    end
  end
  if n < limit and #flat == 2 * window then horizon = math.max(horizon or 0, tonumber(flat[#flat])) end
end
append(found, 'horizon', horizon)
return found
