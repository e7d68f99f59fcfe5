-- Records a job as a pending task, unless it is delayed, is answered from the cache or follows another.
-- Answers created, for a new job that waits; the whole job, for any other; or refused: closed, full, keyFull or bytes.
-- extras is JSON with the fields of the record that most jobs lack.
local id, revision, retention, input, timeout, maxAttempts, maxOutput, keyID, retry, delay, deadline, boundFor, inbox, extras = args()

local key = tasks.key(id)
local job = call('EXISTS', key) == 1 and findJob(id)
if job then
  local view = describe(job, 'log')
  append(view, 'repeat', true)
  return view
end
if not isOpen(revision) then return { 'refused', 'closed' } end
setRetention(retention)

job = extras ~= '' and cjson.decode(extras) or { id = nil, key = nil, size = nil }
local hasTime = job.notBefore
if hasTime then job.notBefore, delay = nil, hasTime - now - 1 end
local delayed = delay ~= '0' and tonumber(delay) > 0
local reuses, hit, outputSize = job.digest and not delayed and not pool.runs, false, false
if reuses then hit, outputSize = recall(job.digest) end
local resumes = job.resumes and cjson.decode(job.resumes)
job.resumes = nil
if resumes and call('EXISTS', resumes.from) == 0 then resumes = nil end
for name, value in pairs(resumes or NONE) do job[name] = name ~= 'from' and value ~= '' and value or nil end
if job.labels or job.callback then job.extra = text(#(job.labels or '') + #(job.callback or '')) end
if limits and limits.maxQueued > 0 and not hit then job.counted = limits.commonID end
-- Jobs from before the limit was set are not counted, but their lanes have those that are due.
local keyWaiting = job.counted and math.max(limits.waitingOf(keyOf(job)), lanes and lanes.dueOf(keyOf(job)) or 0)
local refusal = keyWaiting and keyWaiting >= limits.maxQueued and 'keyFull' or
  not hit and pool.waiting + elsewhere.waiting >= pool.maxQueued and 'full' or
  usedBytes() + (hit or #input) + (job.extra or 0) + RECORD_BYTES > pool.maxBytes and 'bytes'
if boundFor ~= '0' and not job.parent then
  -- The caller frees the key of a refused job. A repeat that has read the key already must then be refused too, or the
  -- key could come to name two jobs.
  refusal = call('GET', prefix .. 'refused:' .. id) or refusal
  if refusal then call('SET', prefix .. 'refused:' .. id, refusal, 'EX', '60') end
end
if refusal then return { 'refused', refusal, 'limit', refusal == 'keyFull' and limits and limits.maxQueued or pool.maxQueued, 'unbind', boundFor ~= '0' } end

-- A full Redis refuses these writes if they are the run's first.
now = now + 1 -- a listing's cursor is the time of creation, so each job gets its own
local timer = now + (delayed and delay or deadline)
local created, ends, size = text(now), text(now + deadline), hit and '0' or text(#input)
local more = NONE
if extras ~= '' or boundFor ~= '0' or inbox ~= '' or job.counted then
  more = {}
  append(more, 'bound', boundFor ~= '0' and text(now + boundFor))
  append(more, 'sync', inbox ~= '' and '1')
  append(more, 'inboxes', not hit and inbox ~= '' and inbox)
  for name, value in pairs(job) do append(more, name, value) end
end
redis.call('HSET', key, 'msg', tasks.message(id), 'state', 'pending', 'pending_since', created .. '000', 'created', created, 'deadline', ends,
  'timeout', timeout, 'maxAttempts', maxAttempts, 'maxOutput', maxOutput, 'size', size, 'sealKey', keyID, 'retry', retry, unpack(more))
if not hit then redis.call('SET', inputKey(id), input) end
if resumes then call('COPY', resumes.from, stepsKey(id)) end

job.id, job.key, job.size, job.state = id, key, hit and 0 or #input, 'pending'
charge(job, 1)
if job.counted then limits.countUnfinished(keyOf(job), 1, now + deadline) end
pool.waiting = pool.waiting + 1
if hit then
  job = loadJob(id)
  job.state = 'scheduled' -- it is in no list
  call('COPY', cacheKey(job.digest), resultKey(id))
  call('PERSIST', resultKey(id)) -- the copy has the cache's expiry
  set(job, 'cached', '1')
  set(job, 'exitCode', '0')
  set(job, 'revision', pool.number)
  set(job, 'outputSize', outputSize)
  finalize(job, 'succeeded', tonumber(hit))
  return describe(job, inbox ~= '' and 'output' or 'summary')
end

later('ZADD', index(inbox ~= '' and 'sync' or 'open'), created, id)
noteChange(job)
local flight = reuses and job.digest .. ' ' .. timeout
local follows = flight and follow(job, flight)
-- Timers that fall together would fire in the order of their ids, so a job's goes behind those of the same time.
local behind = delayed and hasTime and call('ZCOUNT', timers, text(timer), text(timer + 1000000)) or 0
later('ZADD', timers, delayed and text(timer + behind) or ends, 'j' .. id)
-- Workers fire a pool's timers to the millisecond while they serve it. The scheduler sees to those that are further off.
if wakeAt(timer) and delayed and tonumber(delay) < 30000000 then publish('timers', poolID) end

if delayed or follows then
  set(job, 'state', 'scheduled')
  set(job, delayed and 'notBefore' or 'followed', delayed and text(timer) or '1')
  tasks.schedule(id, timer)
else
  if flight then set(job, 'flight', flight) end
  enterLane(job)
  -- A worker that blocks at the queue takes right behind this script, and no other need wake for this job.
  if pool.takerUntil < now or lanes or pool.flags.pipeline then notifyWorkers() end
  pool.takerUntil = 0
end

local reason, message = waitReason(job)
if inbox ~= '' and not delayed and reason and now < pool.retryAt and reason == startError() and not pool.flags.trial then
  job = loadJob(id)
  set(job, 'timedOut', call('HGET', KEYS[1], 'startTimedOut') == '1' and '1')
  abort(job, 'failed', reason, message)
end
if not reason and not delayed then return { 'created', created } end
return { 'created', created, 'notBefore', delayed and job.notBefore, 'reason', reason, 'message', message }
