-- Ends the attempt that holds token, and releases its slot. verdict is succeeded or failed; lost,
-- which spends the attempt; or returned, which does not. Only a job's current attempt can affect it.
-- Answers held if the job waits for a new ticket, and drained if the pod can now be deleted.
local token, id, name, verdict, evict, pause, reason, message, exitCode, signal, output, log, results, wholeLog = args()

local leased = release(token)
if leased and evict == '1' then drain(name) end

local job = loadJob(id)
if leased and job and job.state == 'running' and job.attempt == token then
  if verdict == 'returned' then
    handBack(job, pause)
  elseif verdict == 'lost' then
    lose(job, reason, message)
  else
    if output ~= '' then call('HSET', resultKey(id), 'output', output) end
    if log ~= '' or results ~= '' then call('HSET', resultKey(id), 'log', log, 'results', results) end
    if wholeLog ~= '' then call('HSET', resultKey(id), 'wholeLog', wholeLog) end
    settle(job, verdict, #output + #log + #results + #wholeLog, #output, 'reason', reason, 'message', message, 'exitCode', exitCode, 'signal', signal)
  end
end

ring()
return { 'held', job ~= nil and job.state == 'held', 'drained', isDrained(loadPod(name)) }
