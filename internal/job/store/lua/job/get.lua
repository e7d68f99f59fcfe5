-- Answers a job, or nothing. With an inbox, the job's end is also sent there.
local id, detail, inbox = args()

local job = findJob(id)
if not job then return {} end
if inbox ~= '' and not job.outcome and not string.find(job.inboxes or '', inbox, 1, true) then
  evenIfFull()
  set(job, 'inboxes', job.inboxes and job.inboxes .. ' ' .. inbox or inbox)
end
return describe(job, detail)
