-- Gives a held job the ticket of the next generation. One that has had a ticket before keeps its turn.
local id, generation = args()

local job = loadJob(id)
if not job or job.state ~= 'held' or tonumber(job.generation) + 1 ~= tonumber(generation) then return {} end

move(job, 'queued', 'generation', generation)
call('ZADD', timers, job.deadline, 'j' .. id)
if runAsynq() == 1 and tonumber(generation) > 1 then tickets.hurry() end
ring()
return {}
