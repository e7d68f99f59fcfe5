-- Answers a job as get.lua does, and the entries of its log from the one that holds a position, as entry1 and so on.
local id, position = args()

local job = findJob(id)
if not job then return {} end
local view = describe(job, 'log')
if job.logBytes and tonumber(position) < tonumber(job.logEnd) then
  local first = call('ZREVRANGEBYSCORE', logKey(id), position, '-inf', 'LIMIT', '0', '1')[1]
  for i, entry in ipairs(call('ZRANGEBYSCORE', logKey(id), first and string.match(first, '^%d+') or '0', '+inf')) do
    append(view, 'entry' .. text(i), entry)
  end
end
return view
