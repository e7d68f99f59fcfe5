-- Finds up to limit jobs in each index of a state, from a time back to since, both inclusive, looking at no more than window.
-- state and the arguments after it select jobs as in filter.lua. Answers ids, as names of fields, with their times, and
-- horizon if the window ended first: jobs of that time and before it may be missing.
local from, since, limit, window, state, owner, reason, key, labels = args()
limit, window = tonumber(limit), tonumber(window)
local selects = selector(state, owner, reason, key, labels)

local found, horizon = {}, false
local function search(kind)
  local flat, n = call('ZREVRANGEBYSCORE', index(kind), from, since, 'WITHSCORES', 'LIMIT', 0, window), 0
  for j = 1, #flat, 2 do
    if n < limit and selects(flat[j]) then
      append(found, poolID .. '-' .. flat[j], tonumber(flat[j + 1]))
      n = n + 1
    end
  end
  if n < limit and #flat == 2 * window then horizon = math.max(horizon or 0, tonumber(flat[#flat])) end
end

-- Running jobs are few, and have no index of their own, so all of them are answered. They are among the open ones.
local kinds = { state }
if state == 'running' then
  kinds = {}
  for _, id in ipairs(tasks.listActive()) do append(found, poolID .. '-' .. id, selects(id) and call('HGET', tasks.key(id), 'created')) end
elseif state == 'queued' then
  kinds, window = { 'open', 'sync' }, window + tasks.count('active')
elseif state == '' then
  kinds = reason ~= '' and { 'failed', 'cancelled' } or { 'open', 'sync', 'succeeded', 'failed', 'cancelled' }
end
for _, kind in ipairs(kinds) do search(kind) end
append(found, 'horizon', horizon)
return found
