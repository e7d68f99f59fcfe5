-- Ends the attempt that holds token, and releases its slot. verdict is succeeded or failed; lost,
-- which spends the attempt; or returned, which does not. Only a job's current attempt can affect it.
-- Answers held if the job waits for a new ticket, and drained if the pod can now be deleted.
local token, id, name, verdict, evict, pause, reason, message, exitCode, signal, output, log, results = args()

local function orNil(value) return value ~= '' and value or nil end

local leased = release(token)
if leased and evict == '1' then drain(name) end

local job = loadJob(id)
if leased and job and job.state == 'running' and job.attempt == token then
  if verdict == 'returned' then
    requeue(job, tonumber(pause), { attempts = string.format('%d', tonumber(job.attempts) - 1) })
  elseif verdict == 'lost' then
    lose(job, reason, message)
  else
    settle(job, verdict,
      { reason = orNil(reason), message = orNil(message), exitCode = orNil(exitCode), signal = orNil(signal), outputSize = #output },
      { output = output, log = log, results = results })
  end
end

ring()
local state, podLoad = unpack(redis.call('HMGET', podKey(name), 'state', 'load'))
return pack({ held = job and job.state == 'held', drained = isDrained({ state = state, load = podLoad }) })
