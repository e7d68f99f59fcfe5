-- Answers a job, or nothing. With an inbox, the job's end is also sent there.
local id, detail, inbox = args()

local job = loadJob(id)
if not job then return {} end
if inbox ~= '' and not job.expires then
  local inboxes = call('HGET', job.key, 'inboxes') or ''
  if not string.find(inboxes, inbox, 1, true) then
    evenIfFull()
    call('HSET', job.key, 'inboxes', inboxes .. ' ' .. inbox)
  end
end
return describe(job, detail)
