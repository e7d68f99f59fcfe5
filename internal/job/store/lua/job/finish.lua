-- Ends the attempt that holds token, and releases its slot. verdict is succeeded or failed; lost, which spends the
-- attempt; returned, which does not; or detached, which leaves the call and its slot to another worker. Only the
-- holder of a job's lease can affect it. options is JSON with the rarer fields of Outcome, in job_attempt.go.
-- Answers drained if the pod can now be deleted, backlog if jobs wait, wake as take.lua does, retried if spec.retry
-- has the job run again, and adopted if another worker has the call.
local token, callID, id, name, verdict, exitCode, output, outputSize, log, results, wholeLog, message, takesNext, options = args()
options = options ~= '' and cjson.decode(options) or NONE

local job = loadJob(id)
if verdict == 'detached' then
  evenIfFull()
  if leaseOf(token) then
    if job then set(job, 'detached', token) end -- so that a renewal which is still on its way leaves it an orphan
    orphan(id)
  end
  return { 'adopted', true }
end

-- This is the run's first write, which a full Redis allows.
local leased = call('HDEL', leases, token) == 1
hasWritten = true
if pool.flags.pipeline then leased = job and job.state == 'active' and job.token == token end -- a parent has no lease
if not leased then return { 'adopted', job ~= nil and job.call == callID and leaseOf(job.token) ~= nil, 'drained', isDrained(leasingPod(name)) } end
if not pool.flags.pipeline then freeSlot(id, name) end
if options.evict then drain(name) end
if options.podFull and leasingPod(name).load > 0 then limitPod(name, leasingPod(name).load) end
if options.progress and job and not job.outcome then set(job, 'progress', options.progress) end

-- Gives the pause before a failed job's next attempt under spec.retry, or nil if the failure is final. advice is RetryAdvice.
local function retryPause(advice)
  if not advice or not pool.flags.retry then return nil end
  local most, first, longest = string.match(pool.flags.retry, '(%S+) (%S+) (%S+)')
  if not advice.notNow and tonumber(job.retries or 0) >= tonumber(most) then return nil end
  -- The function's own time is never cut short.
  if advice.after then return math.floor(advice.after * (1 + advice.draw / 4)) end
  local doublings = math.min(tonumber((advice.notNow and job.deferrals or not advice.notNow and job.retries) or 0), 40)
  local pause, spread = math.min(first * 2 ^ doublings, tonumber(longest)), 0.75 + advice.draw / 2
  return math.ceil(pause * spread > tonumber(longest) and pause * (0.75 + advice.draw / 4) or pause * spread)
end

-- Has a failed job wait for its next attempt, and show its failure meanwhile.
local function retryLater(pause, advice)
  local counter = advice.notNow and 'deferrals' or 'retries'
  set(job, counter, text((job[counter] or 0) + 1))
  set(job, 'base', job.attempts)
  set(job, 'nextAttempt', text(now + pause))
  set(job, 'reason', options.reason)
  set(job, 'message', advice.summary)
  noteAttempt(job, options.reason, advice.summary, advice.notNow)
  requeue(job, pause)
end

local pause = verdict == 'failed' and job and retryPause(options.retry)
local retried = false
if job and not job.outcome and verdict ~= 'returned' and options.reason ~= 'WorkerLost' and not (pause and options.retry.notNow) then
  revisions.count(job, verdict ~= 'succeeded')
end
if job and job.outcome then
  -- The job was cancelled, or met its deadline, as it ran. Its outcome stands, and gains the log.
  if log ~= '' and not job.expired then
    call('HSET', resultKey(id), 'log', log)
    charge(job, -1)
    set(job, 'size', text(job.size + #log))
    charge(job, 1)
  end
elseif not job then
  tasks.remove(id, 'active')
elseif verdict == 'returned' and options.reason and job.sync and not options.waitsForBlobs then
  abort(job, 'failed', options.reason, message)
elseif verdict == 'returned' then
  if options.waitsForBlobs and options.began then set(job, 'needsBlobs', '1') end
  handBack(job, tonumber(options.pause or 0), options.began, options.reason, message)
elseif verdict == 'lost' then
  retryOrFail(job, options.reason, message, options.alone, log)
elseif verdict == 'failed' and options.alone and not job.alone and attemptsLeft(job) > 0 then
  retry(job, options.reason, 'another call in its pod may have caused this, so it runs again, alone', options.alone)
elseif pause and now + pause < tonumber(job.deadline) then
  retried = true
  retryLater(pause, options.retry)
elseif pause and options.retry.notNow and not job.sync then
  failWithLog(job, 'DeadlineExceeded', options.retry.summary .. ', which means "not now", and the next attempt would come after the deadline; allow a later one', log)
else
  local result, size = { 'output', output }, #output + #log + #results + #wholeLog
  if size > #output then
    append(result, 'log', log ~= '' and log)
    append(result, 'results', results ~= '' and results)
    append(result, 'wholeLog', wholeLog ~= '' and wholeLog)
  end
  if size > 0 then call('HSET', resultKey(id), unpack(result)) end
  if options.blob then set(job, 'outBlob', options.blob) end
  if job.digest and verdict == 'succeeded' and not options.blob and not job.runs then -- a digest stands for the pool's own spec
    local ttl = math.min(tonumber(job.cacheTTL), tonumber(options.maxAge or job.cacheTTL))
    if ttl > 0 then remember(id, job.digest, size, outputSize, ttl, tonumber(job.cacheSize)) end
  end
  if options.unanswered or pool.flags.unanswered then setFlag('unanswered', options.unanswered) end
  if size > INLINE_RESULT or pool.flags.growing then setFlag('growing', size > job.size + INLINE_RESULT) end
  if verdict == 'failed' then
    set(job, 'signal', options.signal)
    set(job, 'reason', options.reason)
    set(job, 'message', message)
  end
  -- ran says whether the result is an output alone, which saves discard.lua a look.
  finalize(job, verdict, size, wholeLog == '' and result, 'ran', size > #output and '1' or 'output', 'outputSize', outputSize, 'exitCode', exitCode)
end
if log ~= '' and job and not job.expired then settleLog(job, callID, log, options.log) end

-- takesNext is what the worker does now: 'block' at the queue, 'take' if jobs wait, or nothing.
if takesNext == '' then notifyWorkers() end
if takesNext == 'block' and pool.waiting == 0 then pool.takerUntil = now + 400000 end
local answer = { 'backlog', hasBacklog() }
append(answer, 'drained', isDrained(leasingPod(name)))
append(answer, 'wake', (retried or options.pause) and math.max(1, pool.wake - now))
append(answer, 'retried', retried)
return answer
