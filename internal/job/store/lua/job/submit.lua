-- Records a job and enqueues its task, unless it is delayed, is answered from the cache or follows another.
-- Answers the job, or refused: closed, full or bytes. A synchronous job that now waits gets no answer
-- here, because its end is sent to the inbox.
local id, name, revision, input, timeout, maxAttempts, maxOutput, delay, deadline, keep, keepSuccess, maxBytes, inbox, image, trace, wholeLog,
  keyID, digest, cacheTTL, cacheSize, owner, retry, retryOf, builtin = args()

local job = loadJob(id)
if job then
  local view = describe(job, 'log')
  append(view, 'repeat', true)
  return view
end
if not isOpen(revision) then return { 'refused', 'closed' } end
now = now + 1 -- a listing's cursor is the time of creation, so each job gets its own
local key, created, delayed, sync = jobKey(id), text(now), tonumber(delay) > 0, inbox ~= ''
local reuses, hit, outputSize = digest ~= '' and not delayed, false, false
if reuses then hit, outputSize = recall(digest) end
counts.waiting = counts.waiting or count('queued') + count(SCHEDULED)
if not hit and counts.waiting >= pool.maxQueued then return { 'refused', 'full', 'limit', pool.maxQueued } end
if pool.bytes + addedBytes + (hit or #input) > tonumber(maxBytes) then return { 'refused', 'bytes' } end

local follows = reuses and not hit and follow(id, digest .. ' ' .. timeout)
local scheduled = delayed or hit or follows
local state, ends = scheduled and SCHEDULED or 'queued', text(now + deadline)
local timer = delayed and text(now + delay) or ends
call('HSET', key, 'v', keyID == '' and FORMAT or SEALED_FORMAT, 'id', id, 'function', name, 'state', state, 'generation', scheduled and '0' or '1',
  'attempts', '0', 'maxAttempts', maxAttempts, 'timeout', timeout, 'maxOutput', maxOutput, 'size', text(#input),
  'keep', keep, 'keepSuccess', keepSuccess, 'created', created, 'changed', created, 'deadline', ends, 'key', keyID, 'retry', retry,
  unpack(sync and not hit and { 'sync', '1', 'inboxes', inbox } or {}))
if digest ~= '' then call('HSET', key, 'digest', digest, 'cacheTTL', cacheTTL, 'cacheSize', cacheSize) end
if image ~= '' then call('HSET', key, 'image', image) end
if builtin ~= '' then call('HSET', key, 'builtin', builtin) end
if trace ~= '' then call('HSET', key, 'trace', trace) end
if wholeLog == '1' then call('HSET', key, 'wholeLog', '1') end
if owner ~= '' then call('HSET', key, 'owner', owner) end
if retryOf ~= '' then call('HSET', key, 'retryOf', retryOf) end
if hit then
  job = { id = id, key = key, state = state, created = created, size = 0 }
  call('COPY', cacheKey(digest), resultKey(id))
  finalize(job, 'succeeded', tonumber(hit), tonumber(outputSize), 'cached', '1', 'exitCode', '0')
  return describe(job, sync and 'output' or 'summary')
end

call('SET', inputKey(id), input)
addBytes(#input)
later('ZADD', index(state), created, id)
later('ZADD', timers, timer, 'j' .. id)
counts.waiting, jobsChanged = counts.waiting + 1, true
if sync then later('SADD', prefix .. 'sync', id) end

local reason, message = waitReason()
if delayed then
  call('HSET', key, 'notBefore', timer)
  -- Workers know the time of a pool's first timer only.
  if firstScore(timers) == tonumber(timer) then publish('timer', poolID) end
else
  if not follows then runAsynq() end
  if sync and reason and not pool.paused and now < pool.retryAt then
    abort(loadJob(id), 'failed', reason, message, 'timedOut', call('HGET', KEYS[1], 'startTimedOut') or '0')
    counts.waiting = nil
  elseif not follows and not notifying and call('DEL', prefix .. 'waiting') == 0 then
    notifyWorkers() -- otherwise a take runs right behind this script, and no other worker need wake for this job
  end
end
if sync then return {} end

-- This is what describe would read back.
local view = { 'id', id, 'function', name, 'state', state, 'created', created, 'deadline', ends }
append(view, 'image', image ~= '' and image)
append(view, 'builtin', builtin ~= '' and builtin)
append(view, 'owner', owner ~= '' and owner)
append(view, 'retryOf', retryOf ~= '' and retryOf)
append(view, 'trace', trace ~= '' and trace)
append(view, 'notBefore', delayed and timer)
append(view, 'reason', reason)
append(view, 'message', message)
return view
