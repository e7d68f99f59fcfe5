-- Job records. A job's record is in the hash of its asynq task, whose state is scheduled (delayed, or following an
-- identical job), pending or aggregating (due: see lanes.lua) or active until the record has an outcome. Every unfinished job has one timer: when it is due
-- if it is delayed, and otherwise its deadline. store.go describes the fields.

-- The largest result whose output comes with its notification.
local INLINE_RESULT = 65536
-- How many attempts before its last a job remembers, without retries and with them, and how much of the message of each.
local MAX_EARLIER, MAX_EARLIER_RETRIED, MAX_MESSAGE = 10, 120, 300
-- How long a synchronous job that succeeded is kept at most. Its caller has the result.
local KEEP_DELIVERED = 60000000

local function inputKey(id) return prefix .. 'in:' .. id end
local function resultKey(id) return prefix .. 'out:' .. id end
local function stepsKey(id) return prefix .. 'steps:' .. id end
local function logKey(id) return prefix .. 'log:' .. id end

-- What this run has done to the pool's jobs. saveJobs carries it out and announces it.
local unwanted, jobsChanged = {}, false
-- A line for each job that it has ended, which the caller counts: see Completion in job_record.go.
local completions = {}

-- The jobs that a dispatcher must follow up, by when: see job_outbox.go.
local outbox, outboxIsDue = prefix .. 'outbox', false

local function putInOutbox(id, time)
  later('ZADD', outbox, text(time), id)
  setFlag('outbox', true)
  outboxIsDue = outboxIsDue or time <= now
end

local function deleteLater(key) unwanted[#unwanted + 1] = key end

local function saveJobs()
  for i = 1, #unwanted, MAX_POSTPONED do redis.call('DEL', unpack(unwanted, i, math.min(#unwanted, i + MAX_POSTPONED - 1))) end
  if jobsChanged then publish('changed', poolID) end
  if outboxIsDue then publish('outbox', poolID) end
end

-- Gives a job's record as a table of text, with its id and its key, or nil.
local function loadJob(id)
  local key = tasks.key(id)
  local flat = call('HGETALL', key)
  if not flat[1] then return nil end
  -- Naming the usual fields makes the table large enough at once.
  local job = {
    id = id, key = key, size = '0', attempts = '0', msg = nil, state = nil, pending_since = nil, created = nil, deadline = nil, timeout = nil,
    maxAttempts = nil, maxOutput = nil, sealKey = nil, retry = nil, token = nil, pod = nil, worker = nil, started = nil, outcome = nil,
  }
  for i = 2, #flat, 2 do
    if flat[i] ~= '' then job[flat[i - 1]] = flat[i] end
  end
  return job
end

-- Writes a field of a record. With nil, false or an empty value, it removes the field.
local function set(job, name, value)
  if value and value ~= '' then
    later('HSET', job.key, name, value)
    job[name] = value
  elseif job[name] then
    later('HDEL', job.key, name)
    job[name] = nil
  end
end

-- Notes in the record of a job that begins an attempt whether a rollback has moved it.
local function noteMove(job)
  set(job, 'runs', pool.runs)
  set(job, 'image', pool.runs and pool.flags.runsImage)
end

local function isOverdue(job) return tonumber(job.deadline) <= now end

-- Records a change for those who watch, if anybody does. Their cursor is the time of the change, so each gets its own.
local function noteChange(job)
  if pool.watchedUntil < now and pool.joined > pool.left then return end
  now = now + 1
  later('ZADD', prefix .. 'changed', text(now), job.id)
  jobsChanged = true
end

-- Lets go of the blob that a field names, if it names one, and tells the collectors of its store: see blob_ledger.go.
local function dropBlob(job, field)
  if not job[field] then return end
  publish('blobs:' .. string.sub(job[field], 1, 8), job[field])
  set(job, field, nil)
end

-- Deletes what a parent has kept of its step. The caller has taken the job out of the pool's counts.
local function dropSteps(job)
  deleteLater(stepsKey(job.id))
  set(job, 'stepBytes', nil)
  dropBlob(job, 'stepBlob')
end

-- Takes an unfinished job out of its state's list or set.
local function leaveState(job)
  if job.state ~= 'active' then
    pool.waiting = math.max(0, pool.waiting - 1)
  elseif pool.flags.pipeline then
    later('ZREM', outbox, job.id)
    if lanes then lanes.stop(job.id) end
  end
  if lanes and isDue(job) then lanes.remove(job) end
  if job.state == 'aggregating' then return end
  -- The pending list is searched from whichever end the job's age suggests.
  local front = job.state == 'pending' and tasks.front()
  local oldest = front and tonumber(call('HGET', tasks.key(front), 'created') or now)
  tasks.remove(job.id, job.state, oldest and now - job.created < job.created - oldest)
end

-- Enters a job in its lane, and records where that is.
local function enterLane(job, atFront)
  local group = addToLane(job, atFront)
  if group then set(job, 'group', group) end
  if job.state ~= (group and 'aggregating' or 'pending') then set(job, 'state', group and 'aggregating' or 'pending') end
end

-- Makes a job due. One that has been taken before keeps its place at the front.
local function enqueue(job)
  set(job, 'pending_since', text(now) .. '000')
  enterLane(job, job.token)
  pool.waiting = pool.waiting + 1
  notifyWorkers()
end

local function setTimer(job, time)
  later('ZADD', timers, text(time), 'j' .. job.id)
  return wakeAt(time)
end

-- Keeps the record of a running job's attempt, which the next will overwrite. In a full history, attempts that were
-- handed back yield first, and then those that answered "not now", so that they push out none that counted.
local function noteAttempt(job, reason, message, notNow)
  local earlier = job.earlier and cjson.decode(job.earlier) or {}
  earlier[#earlier + 1] = {
    pod = job.pod, worker = job.worker or '', started = job.started, podCreated = job.podCreated or '', podReady = job.podReady or '',
    finished = text(now), reason = reason, message = string.sub(message, 1, MAX_MESSAGE), notNow = notNow and '1' or nil,
  }
  if #earlier > (job.base and MAX_EARLIER_RETRIED or MAX_EARLIER) then
    local handedBack, deferred
    for i = #earlier, 1, -1 do
      if earlier[i].reason == 'HandedBack' then handedBack = i elseif earlier[i].notNow and i < #earlier then deferred = i end
    end
    table.remove(earlier, handedBack or deferred or 1)
  end
  set(job, 'earlier', cjson.encode(earlier))
  if job.base then
    charge(job, -1)
    set(job, 'extra', text(#job.earlier + #(job.labels or '') + #(job.callback or '')))
    charge(job, 1)
  end
end

-- Has a running job wait again, at the front of the queue, after a pause.
local function requeue(job, pause)
  leaveState(job)
  if pause > 0 then
    set(job, 'state', 'scheduled')
    tasks.schedule(job.id, now + pause)
    setTimer(job, math.min(now + pause, tonumber(job.deadline)))
    pool.waiting = pool.waiting + 1
  else
    enqueue(job)
  end
  noteChange(job)
end

-- Requeues a running job without spending its attempt. That is in its history only if its call began. It shows the
-- reason while it waits, unless that is empty.
local function handBack(job, pause, began, reason, message)
  if began then noteAttempt(job, 'HandedBack', 'its worker was stopping, had stalled or was gone') else set(job, 'started', nil) end
  set(job, 'attempts', text(job.attempts - 1))
  set(job, 'reason', reason)
  set(job, 'message', message)
  requeue(job, pause)
end

-- The time at which an ended job's result goes, by the pool's retention as it is now.
local function expiryOf(job)
  local keep = job.outcome == 'failed' and pool.keepFailed or pool.keep
  if job.delivered and job.outcome == 'succeeded' then keep = math.min(keep, KEEP_DELIVERED) end
  return job.expires and math.min(job.finished + keep, tonumber(job.expires)) or job.finished + keep
end

-- Deletes an ended job's input and result. Its record goes too, unless an idempotency key is still bound to it, a
-- worker still stops its call, or it is yet to be followed up. how is expired or deleted.
local function forget(job, how)
  call('DEL', inputKey(job.id), resultKey(job.id), logKey(job.id))
  later('ZREM', index(job.outcome), job.id)
  later('ZREM', prefix .. 'changed', job.id)
  charge(job, -1)
  if job.steps then dropSteps(job) end
  dropBlob(job, 'inBlob')
  dropBlob(job, 'outBlob')
  local leased = job.token and not job.ran and call('HEXISTS', leases, job.token) == 1
  local inUse = leased or pool.flags.outbox and call('ZSCORE', outbox, job.id)
  local neededUntil = math.max(tonumber(job.bound or 0), inUse and now + KEEP_DELIVERED or 0)
  if neededUntil > now then
    set(job, 'expired', job.expired == 'deleted' and 'deleted' or how)
    set(job, 'size', '0')
    for _, name in ipairs({ 'inputSize', 'logBytes', 'progress' }) do set(job, name, nil) end
    charge(job, 1)
    tasks.retain(job.id, job.state, neededUntil)
  else
    tasks.remove(job.id, job.state)
    call('DEL', job.key)
  end
  notifyWorkers()
  return neededUntil > now
end

-- Is loadJob, except that it first expires an ended job whose time has come, so that none outlives it for want of a scheduler.
local function findJob(id)
  local job = loadJob(id)
  if job and job.outcome and expiryOf(job) <= now and (not job.expired or tonumber(job.bound or 0) <= now) then
    evenIfFull()
    if not forget(job, 'expired') then return nil end
  end
  return job
end

-- Gives a job's whole record. detail is 'summary', 'log' or 'output'.
local function describe(job, detail)
  local view = { 'id', poolID .. '-' .. job.id, 'function', pool.name }
  for name, value in pairs(job) do
    if name ~= 'id' and name ~= 'key' and name ~= 'msg' then append(view, name, value) end
  end
  if job.outcome then
    append(view, 'expires', text(expiryOf(job)))
  elseif job.state ~= 'active' then
    local reason, message = waitReason(job)
    append(view, 'reason', reason)
    append(view, 'message', message)
  end
  if pool.runs and not job.outcome and job.state ~= 'active' then
    append(view, 'image', pool.flags.runsImage)
  elseif not job.runs then -- or else the record has the image
    append(view, 'image', pool.flags.image)
  end
  if pool.flags.builtin then append(view, 'builtin', pool.flags.builtin) end
  if job.outcome and not job.expired and detail ~= 'summary' then
    local v = call('HMGET', resultKey(job.id), 'log', 'results', detail == 'output' and 'output' or '', detail == 'output' and 'wholeLog' or '')
    append(view, 'log', v[4] or v[1])
    append(view, 'results', v[2])
    append(view, 'output', v[3])
    append(view, 'stopping', job.token and not job.ran and not v[1] and call('HEXISTS', leases, job.token) == 1 and '1')
  end
  return view
end

local finishFollowers -- cache.lua has it

local function assign(job, name, value, ...)
  if not name then return end
  job[name] = value ~= '' and value or nil
  return assign(job, ...)
end

-- Gives a job its one outcome, and writes any further names and values. The caller has set its reason and the like, and has
-- stored its result, which takes size bytes. result, if the caller has it at hand, holds the result's names and values.
local function finalize(job, outcome, size, result, ...)
  local id, finished = job.id, nowText()
  completions[#completions + 1] = id .. '\n' .. outcome .. '\n' .. (job.reason or '') .. '\n' .. (job.cached or '') .. '\n' ..
    (job.nextAttempt or job.notBefore or job.created) .. '\n' .. (job.state == 'active' and job.started or '') .. '\n' .. finished .. '\n' .. (job.trace or '')
  leaveState(job)
  if job.counted then uncount(job) end
  later('ZREM', timers, 'j' .. id)
  later('ZREM', index(job.sync and 'sync' or 'open'), id)
  later('ZADD', index(outcome), job.created, id)

  charge(job, -1)
  -- A pipeline that is a step can be resumed also if it was cancelled, as it is when another element fails.
  local keepsInput = job.retry and (outcome == 'failed' or outcome == 'cancelled' and job.parent)
  if keepsInput then set(job, 'inputSize', job.size) else deleteLater(inputKey(id)) end
  if job.steps and not keepsInput then dropSteps(job) end
  if job.inBlob and not keepsInput then dropBlob(job, 'inBlob') end
  job.size, job.outcome, job.finished = size + (keepsInput and job.size or 0), outcome, now
  job.state = outcome == 'succeeded' and 'completed' or 'archived'
  charge(job, 1)

  local expires = expiryOf(job)
  job.size, job.finished, job.expires = text(job.size), finished, text(expires)
  call('HSET', job.key, 'state', job.state, 'msg', tasks.lastMessage(id, now, outcome ~= 'succeeded' and (job.reason or '')),
    'outcome', outcome, 'size', job.size, 'finished', finished, 'expires', job.expires, ...)
  tasks.retain(id, job.state, expires)
  -- A child also goes to the inbox of the dispatcher that submitted it, which gets the time to follow it up first.
  if job.followUp or job.width and outcome ~= 'succeeded' then putInOutbox(id, job.parent and now + 2000000 or now) end
  noteChange(job)

  if job.inboxes or job.flight then assign(job, ...) end
  if job.inboxes then
    local inline = size <= INLINE_RESULT
    local view = describe(job, result and inline and 'summary' or inline and 'output' or 'log')
    for _, item in ipairs(inline and result or {}) do view[#view + 1] = item end
    -- An inbox's name is random and no function learns it, so it can separate any bytes.
    for inbox in string.gmatch(job.inboxes, '%S+') do publish('inbox:' .. inbox, table.concat(view, '<' .. inbox .. '>')) end
  end
  if job.flight then finishFollowers(job, size) end
end

-- Ends a job with no result. If it runs, its lease stays until a worker has stopped the call.
local function abort(job, outcome, reason, message)
  if job.state == 'active' then publish('stop', job.token) end
  set(job, 'reason', reason)
  set(job, 'message', message)
  finalize(job, outcome, 0)
end

local function missDeadline(job)
  local message = 'the deadline passed while the job ' .. (job.state == 'active' and 'ran' or 'waited')
  local _, cause = waitReason(job)
  if job.state == 'active' then revisions.count(job, true) end
  abort(job, 'failed', 'DeadlineExceeded', message .. (cause and ': ' .. cause or '; allow a later one'))
end

-- Gives how many more calls the job may lose. Each retry has maxAttempts anew, and base is the attempts before it.
local function attemptsLeft(job) return job.maxAttempts - job.attempts + (job.base or 0) end

-- Requeues a running job, and spends its attempt. With alone, which is pod or pool, it runs with no other job there
-- from now on. So does every job at its last attempt, where a neighbour's crash would be final.
local function retry(job, reason, message, alone)
  set(job, 'alone', alone or job.alone or attemptsLeft(job) == 1 and 'pod')
  noteAttempt(job, reason, message)
  requeue(job, 0)
end

-- Ends a running job as failed, with no result but its log.
local function failWithLog(job, reason, message, log)
  if not log or log == '' then return abort(job, 'failed', reason, message) end
  call('HSET', resultKey(job.id), 'log', log)
  set(job, 'reason', reason)
  set(job, 'message', message)
  finalize(job, 'failed', #log)
end

-- Retries a job whose call was lost, while it has attempts left. Otherwise it fails, with the log if there is one.
local function retryOrFail(job, reason, message, alone, log)
  if attemptsLeft(job) > 0 then return retry(job, reason, message, alone) end
  failWithLog(job, reason, message .. ' (attempt ' .. job.attempts .. ' of ' .. job.attempts .. ')', log)
end

-- Deletes the oldest failures while the function's hold more than their budget. Those that ended within --result-ttl
-- stay. Says whether there may be more to delete.
local function yieldFailures(batch)
  local function isOverBudget() return pool.failedBytes > 0 and pool.failedBytes + elsewhere.failedNewer > failedBudget() end
  if not isOverBudget() then return false end
  local yielded = false
  for _, id in ipairs(call('ZRANGEBYSCORE', index('failed'), '-inf', text(now - pool.yieldAfter), 'LIMIT', '0', batch)) do
    local job = isOverBudget() and loadJob(id)
    if job and job.finished + pool.yieldAfter <= now then
      set(job, 'expires', text(now))
      forget(job, 'expired')
      yielded = true
    end
  end
  return yielded
end
