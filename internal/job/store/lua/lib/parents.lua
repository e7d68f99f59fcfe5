-- The jobs of a pipeline's pool are parents. One starts as soon as its lane and the limits allow, as it needs no slot. It is
-- then active with no lease, and always has an entry in the outbox, which says when a dispatcher must next look at it.
-- job_pipeline.go describes its fields.

-- Starts the parents that may. Says whether there may be more.
local function startParents()
  if pool.paused or revisions.isHalted() or isOutOfSpace() or dueJobs() == 0 then return false end
  evenIfFull()
  if lanes then lanes.release() end
  for _ = 1, 200 do
    local id = popJobs(1)[1]
    if not id then return backlog() > 0 end
    local job = loadJob(id)
    if job and isDue(job) and not job.outcome then
      job.state = 'scheduled' -- it is in no list
      if isOverdue(job) then
        missDeadline(job)
      else
        local attempts = text(job.attempts + 1)
        for name, value in pairs({ state = 'active', attempts = attempts, token = attempts, started = nowText(), reason = '', message = '' }) do
          set(job, name, value)
        end
        if not job.step then noteMove(job) end -- one that has begun keeps its steps
        if job.runs == pool.runs then set(job, 'revision', pool.number) end
        tasks.activate(id)
        if lanes then lanes.start(job) end
        pool.waiting = math.max(0, pool.waiting - 1)
        noteChange(job)
        putInOutbox(id, now)
      end
    end
    if dueJobs() == 0 then return false end
  end
  return true
end
