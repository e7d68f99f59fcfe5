-- Ends the attempt that holds token, and releases its slot. verdict is succeeded or failed; lost, which spends the
-- attempt; returned, which does not; or detached, which leaves the call and its slot to another worker. Only the
-- holder of a job's lease can affect it. options is JSON with the rarer fields of Outcome, in job_attempt.go.
-- Answers drained if the pod can now be deleted, backlog if jobs wait, wake as take.lua does, and adopted if another
-- worker has the call.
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
if not leased then return { 'adopted', job ~= nil and job.call == callID and leaseOf(job.token) ~= nil, 'drained', isDrained(leasingPod(name)) } end
freeSlot(id, name)
if options.evict then drain(name) end
if options.podFull and leasingPod(name).load > 0 then limitPod(name, leasingPod(name).load) end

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
elseif verdict == 'returned' and options.reason and job.sync then
  abort(job, 'failed', options.reason, message)
elseif verdict == 'returned' then
  handBack(job, tonumber(options.pause or 0), options.began, options.reason, message)
elseif verdict == 'lost' then
  retryOrFail(job, options.reason, message, options.alone, log)
elseif verdict == 'failed' and options.alone and not job.alone and attemptsLeft(job) > 0 then
  retry(job, options.reason, 'another call in its pod may have caused this, so it runs again, alone', options.alone)
else
  local result, size = { 'output', output }, #output + #log + #results + #wholeLog
  if size > #output then
    append(result, 'log', log ~= '' and log)
    append(result, 'results', results ~= '' and results)
    append(result, 'wholeLog', wholeLog ~= '' and wholeLog)
  end
  if size > 0 then call('HSET', resultKey(id), unpack(result)) end
  if job.digest and verdict == 'succeeded' then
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

-- takesNext is what the worker does now: 'block' at the queue, 'take' if jobs wait, or nothing.
if takesNext == '' then notifyWorkers() end
if takesNext == 'block' and pool.waiting == 0 then pool.takerUntil = now + 400000 end
local answer = { 'backlog', hasBacklog() }
append(answer, 'drained', isDrained(leasingPod(name)))
append(answer, 'wake', options.pause and math.max(1, pool.wake - now))
return answer
