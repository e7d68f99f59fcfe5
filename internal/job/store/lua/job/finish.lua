-- Ends the attempt that holds token, and releases its slot. verdict is succeeded or failed; lost,
-- which spends the attempt; or returned, which does not. Only a job's current attempt can affect it.
-- Outcome in job_attempt.go describes the other arguments.
-- Answers scheduled if the job waits for a new task, drained if the pod can now be deleted, and backlog if jobs wait.
local token, id, name, verdict, evict, pause, reason, message, exitCode, signal, output, outputSize, log, results, wholeLog,
  digest, cacheTTL, cacheSize, keepsSlot, alone, podFull, unanswered = args()
alone = alone ~= '' and alone

local leased = release(token)
if leased and evict == '1' then drain(name) end
if leased and podFull == '1' and leasingPod(name).load > 0 then limitPod(name, leasingPod(name).load) end

local job = loadJob(id)
if leased and job and job.state == 'running' and job.attempt == token then
  if verdict == 'returned' and reason ~= '' and call('HEXISTS', job.key, 'sync') == 1 then
    abort(job, 'failed', reason, message)
  elseif verdict == 'returned' then
    handBack(job, pause, reason, message)
  elseif verdict == 'lost' then
    retryOrFail(job, reason, message, alone, log)
  elseif verdict == 'failed' and alone and not job.alone and attemptsLeft(job) > 0 then
    retry(job, reason, 'another call in its pod may have caused this, so it runs again, alone', alone)
  else
    if unanswered == '1' then
      call('HSET', KEYS[1], 'unanswered', '1')
      pool.unanswered = '1'
    elseif pool.unanswered then
      call('HDEL', KEYS[1], 'unanswered')
      pool.unanswered = false
    end
    if output ~= '' then call('HSET', resultKey(id), 'output', output) end
    if log ~= '' or results ~= '' then call('HSET', resultKey(id), 'log', log, 'results', results) end
    if wholeLog ~= '' then call('HSET', resultKey(id), 'wholeLog', wholeLog) end
    local size = #output + #log + #results + #wholeLog
    if verdict == 'succeeded' and digest ~= '' and tonumber(cacheTTL) > 0 then
      remember(id, digest, size, outputSize, tonumber(cacheTTL), tonumber(cacheSize))
    end
    finalize(job, verdict, size, tonumber(outputSize), 'ran', '1', 'reason', reason, 'message', message, 'exitCode', exitCode, 'signal', signal)
  end
elseif leased and job and job.expires and job.attempt == token and log ~= '' then
  -- The job was cancelled, or met its deadline, as it ran. Its outcome stands, and gains the log.
  call('HSET', resultKey(id), 'log', log)
  call('HINCRBY', job.key, 'size', text(#log))
  addBytes(#log)
end

if keepsSlot ~= '1' then notifyWorkers() end
counts.queued = counts.queued or count('queued')
return { 'scheduled', job ~= nil and job.state == SCHEDULED, 'drained', isDrained(leasingPod(name)), 'backlog', counts.queued > 0 }
