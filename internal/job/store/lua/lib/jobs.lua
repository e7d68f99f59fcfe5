-- Job records. A job is scheduled (waiting, with no task yet), queued (its task is pending), running
-- (its task is taken), or has ended. Every unfinished job has a timer.

-- The largest result whose output comes with its notification.
local INLINE_RESULT = 65536
-- How many attempts before its last a job remembers, and how much of the message of each.
local MAX_EARLIER, MAX_MESSAGE = 10, 300

local function jobKey(id) return prefix .. 'job:' .. id end
local function inputKey(id) return prefix .. 'in:' .. id end
local function resultKey(id) return prefix .. 'out:' .. id end
local function taskOf(job) return job.id .. '.' .. job.generation end

-- What this run has done to the pool's jobs. saveJobs records and announces it.
local addedBytes, jobsChanged = 0, false
-- A line for each job that it has ended, which the caller counts: see Completion in job_record.go.
local completions = {}

local function addBytes(n) addedBytes = addedBytes + n end

local function saveJobs()
  if addedBytes ~= 0 then call('HINCRBY', KEYS[1], 'bytes', text(addedBytes)) end
  if jobsChanged then publish('changes', poolID) end
end

-- Gives the fields that scripts decide by, as they are now, or nil. Only an ended job has expires.
-- One that has expired is deleted here, so that none outlives its time for want of a scheduler.
local function loadJob(id)
  local key = jobKey(id)
  local v = call('HMGET', key, 'state', 'generation', 'created', 'deadline', 'attempt', 'attempts', 'size', 'expires', 'alone')
  if not v[1] then return nil end
  if not v[8] or tonumber(v[8]) > now then
    return {
      id = id, key = key, state = v[1], generation = v[2], created = v[3], deadline = v[4],
      attempt = v[5], attempts = v[6], size = v[7], expires = v[8], alone = v[9],
    }
  end
  call('DEL', key, resultKey(id), inputKey(id))
  for _, set in ipairs({ index(v[1]), prefix .. 'changes', prefix .. 'expiry' }) do later('ZREM', set, id) end
  addBytes(-tonumber(v[7]))
  return nil
end

local function isOverdue(job) return tonumber(job.deadline) <= now end

-- Moves a job to another state and its index, and writes the further names and values.
local function move(job, state, ...)
  later('ZREM', index(job.state), job.id)
  later('ZADD', index(state), job.created, job.id)
  call('HSET', job.key, 'state', state, ...)
  job.state = state
end

-- A move that watchers see. Their cursor is the time of the change, so each gets its own.
local function change(job, state, ...)
  now = now + 1
  local changed = text(now)
  move(job, state, 'changed', changed, ...)
  later('ZADD', prefix .. 'changes', changed, job.id)
  jobsChanged = true
end

local function append(list, name, value)
  if value then
    local n = #list
    list[n + 1], list[n + 2] = name, value
  end
end

-- Gives a job's whole record. detail is 'summary', 'log' or 'output'.
local function describe(job, detail)
  local view = call('HGETALL', job.key)
  if job.state == 'queued' or job.state == SCHEDULED then
    local reason, message = waitReason()
    append(view, 'reason', reason)
    append(view, 'message', message)
  elseif job.expires and detail ~= 'summary' then
    local v = call('HMGET', resultKey(job.id), 'log', 'results', detail == 'output' and 'output' or '', detail == 'output' and 'wholeLog' or '')
    append(view, 'log', v[4] or v[1])
    append(view, 'results', v[2])
    append(view, 'output', v[3])
    append(view, 'stopping', job.attempt and not v[1] and call('HEXISTS', leases, job.attempt) == 1 and '1')
  end
  return view
end

local function dropTask(job)
  if job.state == 'running' then
    tasks.removeActive(taskOf(job))
  elseif job.state == 'queued' then
    tasks.removePending(taskOf(job), not isOverdue(job))
  end
end

-- Takes away a job's task. It gets another, at the front of the queue, after the pause.
local function requeue(job, pause, ...)
  dropTask(job)
  call('ZADD', timers, text(math.min(now + pause, tonumber(job.deadline))), 'j' .. job.id)
  change(job, SCHEDULED, ...)
end

-- Keeps the record of a running job's attempt, which the next will overwrite.
local function noteAttempt(job, reason, message)
  local v = call('HMGET', job.key, 'earlier', 'pod', 'worker', 'started', 'podCreated', 'podReady')
  local earlier = v[1] and cjson.decode(v[1]) or {}
  earlier[#earlier + 1] = {
    pod = v[2], worker = v[3] or '', started = v[4], podCreated = v[5] or '', podReady = v[6] or '',
    finished = text(now), reason = reason, message = string.sub(message, 1, MAX_MESSAGE),
  }
  if #earlier > MAX_EARLIER then table.remove(earlier, 1) end
  call('HSET', job.key, 'earlier', cjson.encode(earlier))
end

-- Requeues a running job without spending its attempt. It shows the reason while it waits, unless that is empty.
local function handBack(job, pause, reason, message)
  noteAttempt(job, reason ~= '' and reason or 'HandedBack', reason ~= '' and message or 'its worker was stopping, or its pod was gone or full')
  requeue(job, pause, 'attempts', text(job.attempts - 1), 'reason', reason, 'message', message)
end

local finishFollowers -- cache.lua has it

-- Gives the value of a name, in names and values.
local function valueOf(wanted, name, value, ...)
  if name == wanted or not name then return value end
  return valueOf(wanted, ...)
end

-- Gives a job its one outcome, and writes the further names and values, of which cached comes first. The caller has
-- stored the result, if there is one: it takes size bytes, of which outputSize are the output.
local function finalize(job, state, size, outputSize, ...)
  local keep, keepSuccess, sync, inboxes, flight, retry, name, notBefore, started, trace =
    unpack(call('HMGET', job.key, 'keep', 'keepSuccess', 'sync', 'inboxes', 'flight', 'retry', 'function', 'notBefore', 'started', 'trace'))
  local ran, finished = job.state == 'running', text(now)
  completions[#completions + 1] = table.concat({
    job.id, name, state, state ~= 'succeeded' and valueOf('reason', ...) or '', (...) == 'cached' and '1' or '',
    notBefore or job.created, ran and started or '', finished, trace or '',
  }, '\n')
  dropTask(job)
  local keptBytes = size
  if state == 'failed' and retry and retry ~= '' then
    call('HSET', job.key, 'inputSize', job.size)
    keptBytes = size + job.size
  else
    call('DEL', inputKey(job.id))
  end
  later('ZREM', timers, 'j' .. job.id)
  if sync then later('SREM', prefix .. 'sync', job.id) end
  addBytes(keptBytes - job.size)

  job.expires = text(now + (state == 'succeeded' and keepSuccess or keep))
  change(job, state, 'finished', finished, 'expires', job.expires, 'size', text(keptBytes), 'outputSize', text(outputSize), ...)
  later('ZADD', prefix .. 'expiry', job.expires, job.id)

  if inboxes then
    local view = describe(job, size <= INLINE_RESULT and 'output' or 'log')
    -- An inbox's name is random and no function learns it, so it can part any bytes.
    for inbox in string.gmatch(inboxes, '%S+') do publish('inbox:' .. inbox, table.concat(view, '<' .. inbox .. '>')) end
  end
  if flight then finishFollowers(job, flight, size, outputSize, ...) end
end

-- Ends a job with no result. If it runs, its lease stays until the worker has stopped the process.
local function abort(job, state, reason, message, ...)
  if job.state == 'running' then publish('stop', job.attempt) end
  finalize(job, state, 0, 0, 'reason', reason, 'message', message, ...)
end

local function expire(job)
  local message = 'the deadline passed while the job ' .. (job.state == 'running' and 'ran' or 'waited')
  local _, cause = waitReason()
  abort(job, 'failed', 'DeadlineExceeded', message .. (cause and ': ' .. cause or '; allow a later one'))
end

local function attemptsLeft(job) return call('HGET', job.key, 'maxAttempts') - job.attempts end

-- Requeues a running job, and spends its attempt. With alone, which is pod or pool, it runs with no other job there
-- from now on. So does every job at its last attempt, where a neighbour's crash would be final.
local function retry(job, reason, message, alone)
  alone = alone or job.alone or attemptsLeft(job) == 1 and 'pod'
  if alone then call('HSET', job.key, 'alone', alone) end
  noteAttempt(job, reason, message)
  requeue(job, 0)
end

-- Retries a job whose pod or worker was lost, while it has attempts left. Otherwise it fails, with the log if there is one.
local function retryOrFail(job, reason, message, alone, log)
  if attemptsLeft(job) > 0 then return retry(job, reason, message, alone) end
  message = message .. ' (attempt ' .. job.attempts .. ' of ' .. job.attempts .. ')'
  if not log or log == '' then return abort(job, 'failed', reason, message) end
  call('HSET', resultKey(job.id), 'log', log)
  finalize(job, 'failed', #log, 0, 'reason', reason, 'message', message)
end
