-- Cancels a job that has not ended. Answers the job, or nothing, and reopen if the pool is inactive.
local id, message = args()

local job = findJob(id)
if not job then return {} end
local ends = not job.outcome
if ends then abort(job, 'cancelled', 'Cancelled', message) end
local view = describe(job, 'log')
append(view, 'reopen', ends and not isOpen(0))
return view
