-- Tells old dispatchers of the jobs that their callers wait for and that have ended, as the old format's scripts did.
-- It looks at about ARGV[2] jobs from the cursor ARGV[1]. Answers the next cursor, and how many are still waited for.
local page = call('HSCAN', waiters, ARGV[1], 'COUNT', ARGV[2])
local RENAMED = { outcome = 'state', sealKey = 'key' }

local function oldView(id)
  local view = { 'id', poolID .. '-' .. id, 'function', call('HGET', state, 'function') or '' }
  local function add(name, value)
    local n = #view
    if value then view[n + 1], view[n + 2] = name, value end
  end
  local record = call('HGETALL', tasks.key(id))
  for i = 1, #record, 2 do
    if record[i] ~= 'state' and record[i] ~= 'msg' then add(RENAMED[record[i]] or record[i], record[i + 1]) end
  end
  local result = call('HMGET', prefix .. 'out:' .. id, 'output', 'results', 'wholeLog', 'log')
  add('output', result[1])
  add('results', result[2])
  add('log', result[3] or result[4])
  add('image', cjson.decode(call('HGET', state, 'flags') or '{}').image)
  return view
end

for i = 1, #page[2], 2 do
  local id, inboxes = page[2][i], page[2][i + 1]
  local job = call('HMGET', tasks.key(id), 'created', 'outcome', 'expired')
  if job[2] and not job[3] then
    local view = oldView(id)
    for inbox in string.gmatch(inboxes, '%S+') do
      call('PUBLISH', 'fnfleet:' .. fleet .. ':inbox:' .. inbox, table.concat(view, '<' .. inbox .. '>'))
    end
  end
  if job[2] or not job[1] then call('HDEL', waiters, id) end
end
return { page[1], text(call('HLEN', waiters)) }
