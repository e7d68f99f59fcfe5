-- Converts up to ARGV[1] jobs of a fenced pool, queued ones in the order of their queue. A job is in the old format or in
-- today's, never in both, and the pool's counts agree with the jobs that it has after every run.
-- ARGV[2] is the lifetime of waiters, in milliseconds. Answers how many jobs are left, and 1 if another run is needed.
local budget = tonumber(ARGV[1])
local fenced = call('HGET', oldPool, 'fenced')
if not fenced then return { 0, 0 } end

-- As in the store's space.lua.
local RECORD_BYTES = 1024
-- The old format stored no limit on a pool's bytes. A dispatcher sets the real one as it starts.
local NO_LIMIT = 2 ^ 50

-- The fields that mean what they did. Not among them is inboxes, as old dispatchers cannot read today's notifications: see relay.lua.
local SAME_FIELDS = {
  'created', 'deadline', 'timeout', 'maxAttempts', 'maxOutput', 'size', 'retry', 'retryOf', 'owner', 'trace', 'wholeLog', 'notBefore',
  'sync', 'digest', 'cacheTTL', 'cacheSize', 'flight', 'followed', 'pod', 'worker', 'started', 'podCreated', 'podReady', 'alone',
  'earlier', 'finished', 'expires', 'ran', 'cached', 'outputSize', 'exitCode', 'signal', 'reason', 'message', 'inputSize', 'retriedAs',
}

-- Reads a packed field of the pool into a table with the given names. The function that it also gives writes that back.
local function unpackField(field, names)
  local values, words = {}, {}
  for word in string.gmatch(call('HGET', state, field) or '', '%S+') do words[#words + 1] = word end
  for i, name in ipairs(names) do values[name] = tonumber(words[i] or 0) end
  return values, function()
    for i, name in ipairs(names) do words[i] = text(values[name]) end
    call('HSET', state, field, table.concat(words, ' '))
  end
end
local usage, saveUsage = unpackField('usage', { 'waiting', 'queuedBytes', 'resultBytes', 'failedBytes', 'wake', 'takerUntil' })
local retention, saveRetention = unpackField('retention', { 'keep', 'keepFailed', 'yieldAfter', 'maxBytes' })

local function wakeAt(time)
  if time and (usage.wake == 0 or tonumber(time) < usage.wake) then usage.wake = tonumber(time) end
end

local function loadOldJob(jobID)
  local flat, old = call('HGETALL', prefix .. 'job:' .. jobID), {}
  for i = 1, #flat, 2 do
    if flat[i + 1] ~= '' then old[flat[i]] = flat[i + 1] end
  end
  return flat[1] and old
end

-- Renames a job's input or result, which copies nothing. Says whether the job has it.
local function movePayload(kind, jobID)
  local exists = call('EXISTS', prefix .. kind .. jobID) == 1
  if exists then call('RENAME', prefix .. kind .. jobID, prefix .. kind .. taskOf(jobID)) end
  return exists
end

local function moveFlight(old, id)
  if call('HGET', prefix .. 'flights', old.flight) == old.id then call('HSET', prefix .. 'flights', old.flight, id) end
  for _, follower in ipairs(call('LRANGE', prefix .. 'after:' .. old.id, '0', '-1')) do
    call('RPUSH', prefix .. 'after:' .. id, taskOf(follower))
  end
end

-- Enters an ended job in the pool's sets, and adds what only such a job has to its new fields.
local function placeEnded(old, id, new)
  new.outcome, new.state = old.state, old.state == 'succeeded' and 'completed' or 'archived'
  -- One view of the queue gives all its tasks the same time of ending.
  new.msg = tasksOf(queue).lastMessage(id, tonumber(old.finished), old.state ~= 'succeeded' and (old.reason or ''))
  tasks.retain(id, new.state, tonumber(old.expires))
  call('ZADD', prefix .. 'index:' .. old.state, old.created, id)
  movePayload('out:', old.id)
  -- A failure's input used to expire by itself.
  if movePayload('in:', old.id) then call('PERSIST', prefix .. 'in:' .. id) end
  return old.state == 'failed' and 'failedBytes' or 'resultBytes'
end

-- Is placeEnded for any other job. A running one gets a lease that has lapsed, so the store retries it as one whose worker is lost.
local function placeUnfinished(old, id, new)
  local timer = old.deadline
  new.msg = tasks.message(id)
  if old.state == 'running' then
    new.state, new.stalledUntil = 'active', fenced
    -- The upgrade must not be what fails a job, unless the job may run only once.
    if old.attempts == old.maxAttempts and old.attempts ~= '1' then new.attempts = text(old.attempts - 1) end
    tasks.activate(id)
    tasks.lease(id, fenced)
    call('HSET', prefix .. 'holders', old.attempt, id .. ' ' .. old.pod)
    wakeAt(fenced)
  elseif old.state == 'queued' then
    new.state, new.pending_since = 'pending', (old.notBefore or old.created) .. '000'
    tasks.enqueue(id)
  else
    new.state, timer = 'scheduled', text(tonumber(call('ZSCORE', oldTimers, 'j' .. old.id) or now))
    tasks.schedule(id, tonumber(timer))
  end
  if old.state ~= 'running' then usage.waiting = usage.waiting + 1 end
  call('ZADD', timers, timer, 'j' .. id)
  call('ZADD', prefix .. 'index:' .. (old.sync and 'sync' or 'open'), old.created, id)
  movePayload('in:', old.id)
  if old.inboxes then
    call('HSET', waiters, id, old.inboxes)
    call('PEXPIRE', waiters, ARGV[2])
  end
  if old.flight then moveFlight(old, id) end
  return 'queuedBytes'
end

local function writeJob(old, id)
  local keep = tonumber(old.keep)
  local new = {
    sealKey = old.key, token = old.attempt, attempts = old.attempts ~= '0' and old.attempts or nil,
    timedOut = old.timedOut == '1' and '1' or nil, delivered = tonumber(old.keepSuccess) < keep and '1' or nil,
  }
  local account = (old.finished and placeEnded or placeUnfinished)(old, id, new)
  usage[account] = usage[account] + old.size + RECORD_BYTES
  -- Each job had its own time. The pool's is the longest, and a job that has ended keeps its expiry.
  for _, name in ipairs({ 'keep', 'keepFailed', 'yieldAfter' }) do retention[name] = math.max(retention[name], keep) end

  local command = { 'HSET', tasks.key(id) }
  local function add(name, value)
    local n = #command
    if value then command[n + 1], command[n + 2] = name, value end
  end
  for name, value in pairs(new) do add(name, value) end
  for _, name in ipairs(SAME_FIELDS) do add(name, old[name]) end
  call(unpack(command))
end

local function convert(old)
  local id, ticket = taskOf(old.id), old.id .. '.' .. old.generation
  -- After Redis is restored from a backup, a repeat of an idempotency key may have recorded the job anew.
  if call('EXISTS', tasks.key(id)) == 0 then writeJob(old, id) end
  call('DEL', prefix .. 'job:' .. old.id, prefix .. 'in:' .. old.id, prefix .. 'out:' .. old.id, prefix .. 'after:' .. old.id, tasks.key(ticket))
  if old.state == 'running' then tasks.remove(ticket, 'archived') end -- asynq's recoverer may have put it there
  call('ZREM', prefix .. 'jobs:' .. old.state, old.id)
  call('ZREM', prefix .. 'changes', old.id)
  if old.finished then call('ZREM', prefix .. 'expiry', old.id) else call('ZREM', oldTimers, 'j' .. old.id) end
end

for _, id in ipairs(call('RPOP', oldQueue, text(budget)) or {}) do
  budget = budget - 1
  if isTicket(id) then
    local old = loadOldJob(string.match(id, '^[^.]*'))
    if old and old.state == 'queued' and id == old.id .. '.' .. old.generation then convert(old) else call('DEL', tasks.key(id)) end
  else
    tasks.enqueue(id) -- a role of today's release has been running on the old data
  end
end
-- This also finds queued jobs that had lost their ticket.
for _, name in ipairs(OLD_STATES) do
  local index = prefix .. 'jobs:' .. name
  for _, jobID in ipairs(budget > 0 and call('ZRANGE', index, '0', text(budget - 1)) or {}) do
    budget = budget - 1
    local old = loadOldJob(jobID)
    if old then convert(old) end
    call('ZREM', index, jobID)
  end
end

wakeAt(call('ZRANGE', timers, '0', '0', 'WITHSCORES')[2])
if retention.maxBytes == 0 then retention.maxBytes = NO_LIMIT end
saveUsage()
saveRetention()
return { countOldJobs(), budget == 0 and 1 or 0 }
