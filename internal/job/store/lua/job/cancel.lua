-- Cancels a job that has not ended. Answers the job, or nothing.
local id, message = args()

local job = loadJob(id)
if not job then return {} end
if not job.expires then abort(job, 'cancelled', 'Cancelled', message) end
return describe(job, 'log')
