-- Fires the timers that are due: deadlines, delays, reservations and leases.
-- Answers more, if the batch was full; wake, the time to the next timer; and reopen, if the pool is inactive and that
-- time is within lookahead.
local batch, outageGrace, stallGrace, lookahead = args()
batch, outageGrace = tonumber(batch), tonumber(outageGrace)

if not isOpen(0) then
  local first = firstScore(timers)
  if first and pool.joined > 0 then return { 'reopen', first - now < tonumber(lookahead) } end
end

-- If nobody has looked for a while, Redis may have been away, and no holder could renew. So for that
-- long again nothing lapses, except what has had such a grace already.
local looked, lastGraceEnd = numbers('looked', 'graceEnd')
local graceEnd = now - looked > outageGrace and now + outageGrace or lastGraceEnd
local function isInGrace(time) return now < graceEnd and time ~= lastGraceEnd end

local due = call('ZRANGEBYSCORE', timers, '-inf', text(now), 'WITHSCORES', 'LIMIT', '0', text(batch))
for i = 1, #due, 2 do
  local kind, name = string.sub(due[i], 1, 1), string.sub(due[i], 2)
  local job = kind == 'j' and loadJob(name)
  if kind == 'p' and isInGrace(tonumber(due[i + 1])) then
    call('ZADD', timers, 'XX', text(graceEnd), due[i])
  elseif kind == 'p' then
    drain(name)
  elseif not job then
    -- One of asynq's tools has deleted the task.
    for _, key in ipairs({ index('open'), index('sync') }) do later('ZREM', key, name) end
    later('ZREM', timers, due[i])
    deleteLater(inputKey(name))
    deleteLater(logKey(name))
  elseif job.outcome then
    later('ZREM', timers, due[i])
  elseif isOverdue(job) then
    missDeadline(job)
  else
    if job.state == 'scheduled' then
      leaveState(job)
      enqueue(job)
    end
    setTimer(job, tonumber(job.deadline))
  end
end

-- Sees to a lease that its worker has not renewed.
local function lapse(id, time)
  local job = loadJob(id)
  if not job then
    local held = call('HGETALL', leases)
    for i = 1, #held, 2 do
      local holder, name = string.match(held[i + 1], '^(%S+) (%S+)$')
      if holder == id then release(held[i], id, name) end
    end
    tasks.endLease(id)
    tasks.remove(id, 'active')
  elseif leasingPod(job.pod).attachable then
    orphan(id)
  elseif isInGrace(time) then
    if time == tonumber(job.stalledUntil or 0) then set(job, 'stalledUntil', text(graceEnd)) end
    tasks.lease(id, graceEnd)
  elseif not job.outcome and attemptsLeft(job) == 0 and tonumber(stallGrace) > 0 and time ~= tonumber(job.stalledUntil or 0) then
    -- The loss would fail the job, and the worker may only have stalled.
    set(job, 'stalledUntil', text(now + stallGrace))
    tasks.lease(id, now + stallGrace)
  else
    release(job.token, id, job.pod)
    if not job.outcome then retryOrFail(job, 'WorkerLost', 'the worker that ran the job stopped answering') end
  end
end

local held, lapsed = tasks.leases(batch), 0
for i = 1, #held, 2 do
  if held[i + 1] > now then break end
  lapse(held[i], held[i + 1])
  lapsed = lapsed + 1
end

-- The count of waiting jobs saves commands, and asynq's tools do not keep it.
local pending = tasks.count('pending')
if lanes then
  lanes.recount(pending)
  lanes.release()
end
pool.waiting = (lanes and lanes.due() or pending) + tasks.count('scheduled')
local nextTimer, nextLease = firstScore(timers), (lapsed > 0 and tasks.leases(1) or held)[2]
pool.wake = math.min(nextTimer or nextLease or 0, nextLease or nextTimer or 0)
if pool.wake > 0 then
  later('HSET', KEYS[1], 'looked', text(now))
  later('HSET', KEYS[1], 'graceEnd', text(graceEnd))
end
local blockedUntil = tonumber(pool.flags.blockedUntil or 0)
if blockedUntil > now then wakeAt(blockedUntil) else setFlag('blockedUntil', nil) end

if pool.flags.outbox then
  local first = firstScore(outbox)
  setFlag('outbox', first ~= nil)
  outboxIsDue = first and first <= now
end

-- A submission notifies nobody while a worker blocks at the queue. This covers the case that the worker had died.
notifyWorkers()
return { 'more', #due == 2 * batch or lapsed == batch, 'wake', pool.wake > 0 and math.max(1, pool.wake - now) }
