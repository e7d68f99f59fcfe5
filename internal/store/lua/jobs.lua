-- Job records. A job is held (waiting, with no ticket yet), queued (its ticket is pending), running
-- (its ticket is taken), or has ended. Every unfinished job has a timer.

-- The most output that a notification carries.
local INLINE_OUTPUT = 65536

local function jobKey(id) return prefix .. 'job:' .. id end
local function inputKey(id) return prefix .. 'in:' .. id end
local function resultKey(id) return prefix .. 'out:' .. id end
local function ticketOf(job) return job.id .. '.' .. job.generation end
local function hasEnded(job) return job.finished ~= nil end

local function addBytes(n)
  if n ~= 0 then pool.bytes = redis.call('HINCRBY', KEYS[1], 'bytes', n) end
end

-- Gives a job, or nil. One that has expired is deleted here, so none outlives its time for want of a scheduler.
local function loadJob(id)
  local job = load(jobKey(id))
  if not job or not hasEnded(job) or tonumber(job.expires) > now then return job end
  redis.call('DEL', jobKey(id), resultKey(id))
  for _, key in ipairs({ index(job.state), prefix .. 'changes', prefix .. 'expiry' }) do redis.call('ZREM', key, id) end
  addBytes(-tonumber(job.size))
  return nil
end

-- Moves a job to another state's index, and writes fields with the state.
local function move(job, state, fields)
  redis.call('ZREM', index(job.state), job.id)
  redis.call('ZADD', index(state), job.created, job.id)
  fields.state = state
  save(jobKey(job.id), job, fields)
end

-- A move that watchers see. Their cursor is the time of the change, so each gets its own.
local function change(job, state, fields)
  now = now + 1
  fields.changed = now
  move(job, state, fields)
  redis.call('ZADD', prefix .. 'changes', now, job.id)
  publish('changes', poolID)
end

-- Packs a job for a reader. detail is 'summary', 'log' or 'output'.
local function describe(job, detail)
  local view = {}
  for name, value in pairs(job) do view[name] = value end
  if not hasEnded(job) then
    if job.state ~= 'running' then view.reason, view.message = startError() end
  elseif detail ~= 'summary' then
    view.log, view.results = unpack(redis.call('HMGET', resultKey(job.id), 'log', 'results'))
    if detail == 'output' and not job.discarded then
      view.output = redis.call('HGET', resultKey(job.id), 'output') or ''
    end
  end
  return pack(view)
end

local function dropTicket(job)
  if job.state == 'running' then
    tickets.spend(ticketOf(job))
  elseif job.state == 'queued' then
    tickets.withdraw(ticketOf(job), tonumber(job.deadline) > now)
  end
end

-- Takes away a job's ticket. It gets another, at the front of the queue, after the pause.
local function requeue(job, pause, fields)
  dropTicket(job)
  fields.due = now + pause
  change(job, 'held', fields)
  redis.call('ZADD', timers, math.min(fields.due, tonumber(job.deadline)), 'j' .. job.id)
end

-- Gives a job its one outcome. result maps output, log and results to their bytes.
local function settle(job, state, fields, result)
  dropTicket(job)
  redis.call('DEL', inputKey(job.id))
  redis.call('ZREM', timers, 'j' .. job.id)
  if job.sync then redis.call('SREM', prefix .. 'sync', job.id) end

  local size = 0
  for name, bytes in pairs(result or {}) do
    if bytes ~= '' then redis.call('HSET', resultKey(job.id), name, bytes) end
    size = size + #bytes
  end
  addBytes(size - tonumber(job.size))
  fields.size = size
  fields.finished = now
  fields.expires = now + tonumber(state == 'succeeded' and job.keepSuccess or job.keep)
  change(job, state, fields)
  redis.call('ZADD', prefix .. 'expiry', fields.expires, job.id)

  if job.inboxes then
    local message = describe(job, tonumber(job.outputSize or 0) <= INLINE_OUTPUT and 'output' or 'log')
    for inbox in string.gmatch(job.inboxes, '%S+') do publish('inbox:' .. inbox, message) end
  end
end

-- Ends a job from outside its attempt. The lease stays until the worker has stopped the process.
local function abort(job, state, reason, message)
  if job.state == 'running' then publish('stop', job.attempt) end
  settle(job, state, { reason = reason, message = message })
end

local function expire(job)
  local message = 'the deadline passed while the job ' .. (job.state == 'running' and 'ran' or 'waited')
  local _, cause = startError()
  abort(job, 'failed', 'DeadlineExceeded', message .. (cause and ': ' .. cause or '; allow a later one'))
end

-- Retries a job whose pod or worker was lost, while it has attempts left.
local function lose(job, reason, message)
  if tonumber(job.attempts) < tonumber(job.maxAttempts) then return requeue(job, 0, {}) end
  settle(job, 'failed', { reason = reason, message = message .. ' (attempt ' .. job.attempts .. ' of ' .. job.maxAttempts .. ')' })
end
