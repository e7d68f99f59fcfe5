-- Enqueues a scheduled job, with a task of the next generation. One that has had a task before goes to the front.
local id, generation = args()

local job = loadJob(id)
if not job or job.state ~= SCHEDULED or tonumber(job.generation) + 1 ~= tonumber(generation) then return {} end

move(job, 'queued', 'generation', generation)
call('ZADD', timers, job.deadline, 'j' .. id)
if runAsynq() == 1 and tonumber(generation) > 1 then tasks.moveToFront() end
notifyWorkers()
return {}
