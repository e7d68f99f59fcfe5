-- Records a job and enqueues its ticket, unless it is delayed, is answered from the cache or follows another.
-- Answers the job, or refused: closed, full or bytes. A synchronous job that now waits gets no answer
-- here, because its end is sent to the inbox.
local id, name, revision, input, timeout, maxAttempts, maxOutput, delay, deadline, keep, keepSuccess, maxBytes, inbox, image, trace, wholeLog,
  keyID, digest, cacheTTL, cacheSize, owner, retry, retryOf = args()

local job = loadJob(id)
if job then return describe(job, 'log') end
if not isOpen(revision) then return { 'refused', 'closed' } end
local key, created, delayed, sync = jobKey(id), text(now), tonumber(delay) > 0, inbox ~= ''
local reuses, hit, outputSize = digest ~= '' and not delayed, false, false
if reuses then hit, outputSize = recall(digest) end
local maxQueued, bytes = numbers('maxQueued', 'bytes')
if not hit and count('queued') + count('held') >= maxQueued then return { 'refused', 'full', 'limit', maxQueued } end
if bytes + (hit or #input) > tonumber(maxBytes) then return { 'refused', 'bytes' } end

local follows = reuses and not hit and follow(id, digest .. ' ' .. timeout)
local held = delayed or hit or follows
local state, timer = held and 'held' or 'queued', text(now + (delayed and delay or deadline))
call('HSET', key, 'v', keyID == '' and FORMAT or SEALED_FORMAT, 'id', id, 'function', name, 'state', state, 'generation', held and '0' or '1',
  'attempts', '0', 'maxAttempts', maxAttempts, 'timeout', timeout, 'maxOutput', maxOutput, 'size', text(#input),
  'keep', keep, 'keepSuccess', keepSuccess, 'created', created, 'changed', created, 'deadline', text(now + deadline), 'key', keyID, 'retry', retry)
if digest ~= '' then call('HSET', key, 'digest', digest, 'cacheTTL', cacheTTL, 'cacheSize', cacheSize) end
if image ~= '' then call('HSET', key, 'image', image) end
if trace ~= '' then call('HSET', key, 'trace', trace) end
if wholeLog == '1' then call('HSET', key, 'wholeLog', '1') end
if owner ~= '' then call('HSET', key, 'owner', owner) end
if retryOf ~= '' then call('HSET', key, 'retryOf', retryOf) end
if hit then
  job = { id = id, key = key, state = state, created = created, size = 0 }
  call('COPY', cacheKey(digest), resultKey(id))
  settle(job, 'succeeded', tonumber(hit), tonumber(outputSize), 'cached', '1', 'exitCode', '0')
  return describe(job, sync and 'output' or 'summary')
end

call('SET', inputKey(id), input)
addBytes(#input)
call('ZADD', index(state), created, id)
call('ZADD', timers, timer, 'j' .. id)
publish('changes', poolID)
if sync then
  call('HSET', key, 'sync', '1', 'inboxes', inbox)
  call('SADD', prefix .. 'sync', id)
end

if delayed then
  call('HSET', key, 'notBefore', timer)
  -- Workers know the time of a pool's first timer only.
  if firstScore(timers) == tonumber(timer) then publish('timer', poolID) end
else
  if not follows then runAsynq() end
  local reason, message = startError()
  if sync and reason and now < pool.retryAt then
    abort(loadJob(id), 'failed', reason, message)
  elseif not follows and call('DEL', prefix .. 'waiting') == 0 then
    ring() -- otherwise a take runs right behind this script, and no other worker need wake
  end
end
if sync then return {} end
return describe({ key = key, state = state }, 'summary')
