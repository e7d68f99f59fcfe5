-- Begins an attempt under each token. It first adopts orphans: calls that run on in their pods, and have no worker. Then,
-- while a slot is free, it dequeues a task and leases the slot to it.
-- Answers each attempt, and last what the worker should do next: more (take up to this many), empty (wait
-- for the next task), late (there was no job), grow (start a pod), wake (recover after this long) and takeIn (take after this long).
-- A worker whose copy of the pool has another spec gets only stale, and the attempts that this very call has begun before.
local tokens = { args() }
local runs = table.remove(tokens)
local attachableTTL, ttl, worker = tonumber(table.remove(tokens)), tonumber(table.remove(tokens)), table.remove(tokens)
if pool.flags.revoked and string.find(pool.flags.revoked, tokens[1], 1, true) then return {} end
pool.takerUntil = 0
-- A worker has only the timers of a pipeline's pool to see to.
if pool.flags.pipeline then
  evenIfFull()
  return { 'more', startParents(), 'takeIn', lanes and lanes.promise() or false }
end

local stopped = pool.paused or revisions.isHalted() or isOutOfSpace() or wouldOverfillRedis()

-- The largest input that comes with its attempt. The worker fetches a larger one once it has the memory.
local INLINE_INPUT = 65536
local RARE_FIELDS = { 'wholeLog', 'alone', 'digest', 'call', 'outcome', 'inBlob', 'needsBlobs' }
local TRACE_FIELDS = { 'trace', 'created', 'notBefore', 'earlier', 'podCreated', 'podReady', 'started' }

local leaseEnds = { [false] = text(now + ttl), [true] = text(now + attachableTTL) }

-- Holds a job's lease for its token, and tells the worker of the attempt. Only a pod's first attempt says how to reach it.
local function answer(job)
  local pod = leasingPod(job.pod)
  later('HSET', leases, job.token, job.id .. ' ' .. job.pod)
  tasks.lease(job.id, leaseEnds[pod.attachable])
  local view = {
    'attempt', job.token .. ' ' .. job.id .. ' ' .. job.size .. ' ' .. job.timeout .. ' ' .. job.maxOutput .. ' ' .. job.maxAttempts .. ' ' ..
      job.pod .. ' ' .. (job.sealKey or '') .. ' ' .. job.attempts,
    'input', tonumber(job.size) <= INLINE_INPUT and call('GET', inputKey(job.id)),
  }
  if not pod.described then
    pod.described = true
    append(view, 'address', pod.address or '')
    append(view, 'secret', pod.secret)
    append(view, 'attachable', pod.attachable)
    wakeAt(tonumber(leaseEnds[pod.attachable]))
  end
  if job.streams then append(view, 'streams', job.streams) end
  if job.trace or job.wholeLog or job.alone or job.digest or job.call or job.outcome or job.inBlob or job.needsBlobs then
    for _, name in ipairs(RARE_FIELDS) do append(view, name, job[name]) end
    for _, name in ipairs(job.trace and TRACE_FIELDS or NONE) do append(view, name, job[name]) end
  end
  answers[#answers + 1] = view
end

-- A token has a lease already if the reply to this very call was lost, unless another worker has adopted its call since.
local unused, resent = {}, false
for i, lease in ipairs(call('HMGET', leases, unpack(tokens))) do
  local job = lease and loadJob(string.match(lease, '^%S+'))
  if lease then evenIfFull() else unused[#unused + 1] = tokens[i] end
  if job then answer(job) end
  resent = resent or lease
end
if runs ~= (pool.runs or '') then
  evenIfFull()
  return { 'stale', true }
end
local nextToken, orphansLeft = 1, 0

if pool.flags.orphans and unused[1] then
  evenIfFull()
  local orphans = tasks.orphans(#unused + 64)
  for i = 1, math.min(#orphans, #unused) do
    local job = loadJob(orphans[i])
    if job then
      call('HDEL', leases, job.token) -- from here on, the worker that held it can change nothing
      set(job, 'call', job.call or job.token)
      set(job, 'token', unused[nextToken])
      set(job, 'worker', worker)
      answer(job)
      nextToken = nextToken + 1
    else
      tasks.lease(orphans[i], now) -- recover.lua frees the slot of a job that has been removed
      wakeAt(now)
    end
  end
  orphansLeft = math.max(0, #orphans - #unused)
  setFlag('orphans', orphansLeft > 0)
end

-- One pod more than the tokens can fill shows whether a further take would find a slot.
local free, full = freePods(#tokens + 1)
for i = 2, #free, 2 do free[i] = tonumber(free[i]) end

local function freeSlots()
  local slots = 0
  for i = 2, #free, 2 do slots = slots + math.max(0, full - free[i]) end
  return slots
end

-- Gives the index in free of the least loaded pod, taking avoid only if there is no other.
local function choose(avoid)
  local best
  for i = 1, #free, 2 do
    if free[i + 1] < full and (not best or free[best] == avoid or free[i] ~= avoid and free[i + 1] < free[best + 1]) then best = i end
  end
  return best
end

local function begin(job, place)
  local name = free[place]
  local pod = leasingPod(name)
  pod.load, pod.calls, pod.changed = pod.load + 1, pod.calls + 1, true
  if job.alone then limitPod(name, 0) end
  if job.alone == 'pool' then setFlag('soleLease', job.id) end
  free[place + 1] = isAtLimit(pod) and full or pod.load
  if pool.maxCalls > 0 and pod.calls >= pool.maxCalls then
    drain(name)
    free[place + 1] = full
  end

  if job.token then
    for _, field in ipairs({ 'reason', 'message', 'podCreated', 'podReady', 'call', 'progress' }) do set(job, field, nil) end
  end
  if pod.readied and tonumber(pod.readied) > tonumber(job.created) then
    pod.created = pod.created or call('HGET', podKey(name), 'created')
    set(job, 'podCreated', pod.created)
    set(job, 'podReady', pod.readied)
  end
  job.token, job.pod, job.started = unused[nextToken], name, nowText()
  job.attempts = job.attempts == '0' and '1' or text(job.attempts + 1)
  call('HSET', job.key, 'state', 'active', 'token', job.token, 'attempts', job.attempts, 'pod', name, 'worker', worker, 'started', job.started,
    'revision', pool.number or '')
  if pool.runs or job.runs then noteMove(job) end
  tasks.activate(job.id)
  if lanes then lanes.start(job) end
  pool.waiting, nextToken = math.max(0, pool.waiting - 1), nextToken + 1
  noteChange(job)
  answer(job)
end

-- The jobs that were dequeued and not begun. They return to the front when this take ends.
local passed, MAX_PASSED = {}, 200
-- This many entries that cannot run may be cleared away.
local staleBudget = 100

-- Lets others go ahead of a job that must run alone and found no empty pod. So that it is not starved, they get no slot
-- of the least loaded pod, unless a pod runs a job alone already and so is the next to be empty.
local function keepAPodFor(job, place)
  if passed[1] then return end
  setFlag('needsEmptyPod', job.id)
  savePods()
  if call('ZCOUNT', readyPods, text(RUNS_ALONE), '+inf') == 0 then free[place + 1] = full end
end

-- Begins an attempt on a dequeued task, drops it if it cannot run, or passes it. lane is where it was, if the pool has lanes.
local function consider(id, lane)
  local job = not stopped and loadJob(id)
  local place = job and choose(job.token and job.pod)
  if job and job.alone and place and free[place + 1] > 0 then place = choose() end
  if not stopped and (not job or not isDue(job) or job.outcome) then
    staleBudget = staleBudget - 1
    if job and job.outcome then -- one of asynq's tools has tried to run it again
      set(job, 'state', job.outcome == 'succeeded' and 'completed' or 'archived')
      tasks.retain(id, job.state, tonumber(job.expires))
    end
  elseif job and isOverdue(job) then
    job.state, staleBudget = 'scheduled', staleBudget - 1 -- it is in no list
    missDeadline(job)
  elseif lane and lane ~= laneOf(job) then -- the migration, or one of asynq's tools, has put it in the pending list
    staleBudget = staleBudget - 1
    enterLane(job, true)
  elseif not place or job.alone == 'pool' and call('HLEN', leases) > 0 then
    passed[#passed + 1], stopped = job or { id = id }, true
  elseif job.alone and free[place + 1] > 0 then
    keepAPodFor(job, place)
    passed[#passed + 1] = job
  else
    if pool.flags.needsEmptyPod == id then setFlag('needsEmptyPod', nil) end
    begin(job, place)
    stopped = pool.flags.soleLease
  end
end

stopped = stopped or pool.flags.soleLease
if lanes then
  evenIfFull()
  lanes.release()
end
while not stopped and unused[nextToken] do
  -- With lanes, each start bears on the choice of the next.
  local wanted, ids, lane = math.min(lanes and 1 or #unused - nextToken + 1, freeSlots()), NONE, nil
  if wanted > 0 then ids, lane = popJobs(wanted) end
  hasWritten = hasWritten or wanted > 0
  for _, id in ipairs(ids) do consider(id, lane) end
  if #ids < wanted then break end
  stopped = stopped or wanted == 0 or staleBudget <= 0 or #passed >= MAX_PASSED
end
evenIfFull()
for i = #passed, 1, -1 do
  if lanes then enterLane(passed[i], true) else tasks.enqueue(passed[i].id, true) end
end
savePods()

local queued, wake, grow = backlog(), pool.wake > 0 and pool.wake, false
if queued > 0 and canAddPod() and needsPod() then
  local retryAt = math.max(pool.retryAt, tonumber(pool.flags.blockedUntil or 0))
  if now >= retryAt then grow = true else wake = math.min(wake or retryAt, retryAt) end
end
-- Lanes may have a job to start although this take found none, as it looks at only so many.
local more = (stopped or unused[nextToken] and not (lanes and #passed == 0)) and 0 or math.min(freeSlots(), queued)
return {
  'more', math.max(more + orphansLeft, (resent or staleBudget <= 0 or pool.flags.orphans) and 1 or 0),
  'empty', #answers > 0 and queued == 0 and not pool.flags.orphans and not lanes, 'takeIn', lanes and lanes.promise() or false,
  'late', #answers == 0 and queued == 0 and dueJobs() == 0, 'grow', grow, 'wake', wake and math.max(1, wake - now), 'slots', pool.slots, 'burst', pool.burst,
}
