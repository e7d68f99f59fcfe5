-- Reads up to limit entries of each named sorted set, from a score on, inclusive, in one instant.
-- Answers ids, as names of fields, with their scores. For an id in two sets, the later set wins.
local list = { args() }
local from, limit = unpack(list)

local found = {}
for i = 3, #list do
  local flat = call('ZRANGEBYSCORE', prefix .. list[i], from, '+inf', 'WITHSCORES', 'LIMIT', 0, limit)
  for j = 1, #flat, 2 do append(found, flat[j], tonumber(flat[j + 1])) end
end
return found
