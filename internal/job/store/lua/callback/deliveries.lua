-- Shows on a job what has become of its callback, if the job is still there. A dispatcher that had stalled changes nothing
-- once the callback is delivered, or has been tried more often.
local id, tries, isDelivered, deliveries = args()

local job = findJob(id)
if not job or job.callbackTries == 'done' or isDelivered == '0' and tonumber(job.callbackTries or 0) > tonumber(tries) then return {} end
charge(job, -1)
set(job, 'extra', text((job.extra or 0) + #deliveries - #(job.deliveries or '')))
charge(job, 1)
set(job, 'deliveries', deliveries)
set(job, 'callbackTries', isDelivered == '1' and 'done' or tries)
noteChange(job)
return {}
