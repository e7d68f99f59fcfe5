-- Fires the timers that are due: deadlines, delays, leases and reservations. Then it looks for lost tasks.
-- Answers issue, the tasks to issue now; more, if the batch was full; and wake, the time to the next timer.
local batch, grace = args()
batch, grace = tonumber(batch), tonumber(grace)

-- If nobody has looked for a while, Redis may have been away, and no holder could renew. So for that
-- long again nothing lapses, except what has had such a grace already.
local looked, lastGraceEnd = numbers('looked', 'graceEnd')
local graceEnd = now - looked > grace and now + grace or lastGraceEnd
if call('EXISTS', timers) == 1 then call('HSET', KEYS[1], 'looked', text(now), 'graceEnd', text(graceEnd)) end

local issue = {}
local function fireJob(job)
  if isOverdue(job) then
    expire(job)
  elseif job.state == SCHEDULED then
    -- Its timer stays until it has the task, so a caller that dies here loses nothing.
    issue[#issue + 1] = job.id .. '.' .. text(job.generation + 1)
  end
end

local due = call('ZRANGEBYSCORE', timers, '-inf', now, 'LIMIT', 0, batch)
local more = #due == batch
for _, timer in ipairs(due) do
  local kind, name = string.sub(timer, 1, 1), string.sub(timer, 2)
  if kind ~= 'j' and now < graceEnd and tonumber(call('ZSCORE', timers, timer) or 0) ~= lastGraceEnd then
    call('ZADD', timers, 'XX', text(graceEnd), timer)
    publish('timer', poolID)
  elseif kind == 'p' then
    drain(name)
  elseif kind == 'l' then
    local id = release(name)
    local job = id and loadJob(id)
    if job and job.state == 'running' and job.attempt == name then
      retryOrFail(job, 'WorkerLost', 'the worker that ran the job stopped answering')
      more = true
    end
  else
    local job = loadJob(name)
    if job and not job.expires then fireJob(job) else call('ZREM', timers, timer) end
  end
end

-- Scripts keep tasks and jobs in step, so a shortfall means that something else removed tasks.
-- Jobs without one rise to the front of the index while they are absent from the front of the queue.
if tasks.waiting() < count('queued') then
  local present = {}
  for _, task in ipairs(tasks.front(batch)) do present[task] = true end
  local oldest = call('ZRANGE', index('queued'), 0, batch - 1)
  for _, id in ipairs(oldest) do
    local job = loadJob(id)
    if not job then
      call('ZREM', index('queued'), id)
    elseif not present[taskOf(job)] then
      requeue(job, 0)
      more = true
    end
  end
end

-- A submission notifies nobody while a worker blocks at the queue. This covers the case that the worker had died.
notifyWorkers()

local wake = firstScore(timers)
return { 'issue', table.concat(issue, ' '), 'more', more, 'wake', wake and math.max(1, wake - now) or false }
