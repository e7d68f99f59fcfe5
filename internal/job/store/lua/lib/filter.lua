-- The filter that list.lua and sweep.lua share.

-- Gives a function that says whether the job with an id matches. Each argument may be empty. Of the states, only queued and
-- running are looked at, as the others have indexes. labels has a line of NAME=VALUE for each, as a record has.
local function selector(state, owner, reason, key, labels)
  local isOpenState = state == 'queued' or state == 'running'
  if not isOpenState and owner .. reason .. key .. labels == '' then return function() return true end end
  local wanted = {}
  for line in string.gmatch(labels, '[^\n]+') do wanted[#wanted + 1] = '\n' .. line .. '\n' end

  return function(id)
    local v = call('HMGET', tasks.key(id), 'state', 'owner', 'reason', 'outcome', 'fairKey', 'labels')
    if isOpenState and (v[1] == 'active') ~= (state == 'running') then return false end
    if owner ~= '' and v[2] ~= owner then return false end
    if reason ~= '' and not (v[4] and v[3] == reason) then return false end -- a job that waits may have a reason too
    if key ~= '' and (v[5] or v[2]) ~= key then return false end
    for _, line in ipairs(wanted) do
      if not string.find(v[6] or '', line, 1, true) then return false end
    end
    return true
  end
end
