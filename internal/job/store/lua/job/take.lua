-- For each token, while a slot is free: dequeues a task, leases the slot and begins an attempt under that token.
-- Answers each attempt, and last what the worker should do next: more (take up to this many), empty (wait
-- for the next task), late (there was no job), grow (start a pod) and wake (recover after this long).
local tokens = { args() }
local leaseEnd = text(now + table.remove(tokens))
local worker = table.remove(tokens)
if call('EXISTS', prefix .. 'revoked:' .. tokens[1]) == 1 then return {} end

-- One pod more than the tokens can fill shows whether a further take would find a slot.
local free, full = freePods(#tokens + 1)
for i = 2, #free, 2 do free[i] = tonumber(free[i]) end

-- Gives the place in free of the least loaded pod, taking avoid only if there is no other.
local function choose(avoid)
  local best
  for i = 1, #free, 2 do
    if free[i + 1] < full and (not best or free[best] == avoid or free[i] ~= avoid and free[i + 1] < free[best + 1]) then best = i end
  end
  return best
end

-- The tasks of jobs that must run alone and found no empty pod. They return to the front when this take ends.
local passed, MAX_PASSED = {}, 200

-- Lets the jobs behind such a job go first. So that it is not starved, they get no slot of the least loaded pod,
-- unless a pod runs a job alone already and so is the next to be empty.
local function pass(job, task, place)
  if not passed[1] then
    call('HSET', KEYS[1], 'needsEmptyPod', job.id)
    savePods()
    if call('ZCOUNT', readyPods, text(RUNS_ALONE), '+inf') == 0 then free[place + 1] = full end
  end
  passed[#passed + 1] = task
  tasks.skip()
end

-- Whether a job runs that must be the only one of the whole pool.
local function isPoolTaken()
  if pool.soleLease and call('HEXISTS', leases, pool.soleLease) == 0 then
    call('HDEL', KEYS[1], 'soleLease')
    pool.soleLease = false
  end
  return pool.soleLease
end

local function begin(token, job, place)
  local name = free[place]
  local pod = leasingPod(name)
  pod.load, pod.calls, pod.changed = pod.load + 1, pod.calls + 1, true
  if job.alone then limitPod(name, 0) end
  if job.alone == 'pool' then
    call('HSET', KEYS[1], 'soleLease', token)
    pool.soleLease = token
  end
  free[place + 1] = isAtLimit(pod) and full or pod.load
  if pool.maxCalls > 0 and pod.calls >= pool.maxCalls then
    drain(name)
    free[place + 1] = full
  end
  later('HSET', leases, token, job.id .. ' ' .. name)
  if job.attempt then call('HDEL', job.key, 'reason', 'message', 'podCreated', 'podReady') end
  if pod.readied and tonumber(pod.readied) > tonumber(job.created) then
    call('HSET', job.key, 'podCreated', call('HGET', podKey(name), 'created'), 'podReady', pod.readied)
  end
  change(job, 'running', 'attempt', token, 'attempts', text(job.attempts + 1), 'pod', name, 'worker', worker, 'started', text(now))
end

-- The largest input that comes with its attempt. The worker fetches a larger one once it has the memory.
local INLINE_INPUT = 65536

local function answer(token, job, message)
  later('ZADD', timers, leaseEnd, 'l' .. token)
  local v = call('HMGET', job.key, 'pod', 'timeout', 'maxOutput', 'key', 'trace', 'wholeLog', 'digest', 'cacheTTL', 'cacheSize', 'maxAttempts')
  local pod = leasingPod(v[1])
  local view = {
    'token', token, 'id', job.id, 'generation', job.generation, 'message', message,
    'size', job.size, 'input', tonumber(job.size) <= INLINE_INPUT and call('GET', inputKey(job.id)),
    'pod', v[1], 'address', pod.address, 'secret', pod.secret, 'timeout', v[2], 'maxOutput', v[3], 'key', v[4],
  }
  if v[5] then
    local names = { 'trace', 'created', 'notBefore', 'earlier', 'podCreated', 'podReady', 'started' }
    for i, value in ipairs(call('HMGET', job.key, unpack(names))) do append(view, names[i], value) end
  end
  append(view, 'wholeLog', v[6])
  append(view, 'alone', job.alone)
  append(view, 'maxAttempts', v[10])
  if v[7] then
    append(view, 'digest', v[7])
    append(view, 'cacheTTL', v[8])
    append(view, 'cacheSize', v[9])
  end
  answers[#answers + 1] = view
end

-- This many tasks that cannot run may be cleared away.
local staleBudget = 100

-- Begins an attempt on the next job, and says whether it could.
local function claim(token)
  while staleBudget > 0 and #passed < MAX_PASSED and not isPoolTaken() do
    local task = tasks.next()
    if not task then return false end
    local job = loadJob(string.match(task, '^[^.]*'))
    local current = job and taskOf(job) == task
    if current and job.state == 'running' then
      tasks.skip() -- a copy, which must not take the original with it
    elseif not current or job.state ~= 'queued' or not tasks.message(task) then
      tasks.removePending(task)
    elseif isOverdue(job) then
      expire(job)
    elseif job.alone == 'pool' and call('HLEN', leases) > 0 then
      return false
    else
      local place = choose(job.attempt and call('HGET', job.key, 'pod'))
      if not place then return false end
      if job.alone and free[place + 1] > 0 then place = choose() end
      if job.alone and free[place + 1] > 0 then
        pass(job, task, place)
        staleBudget = staleBudget + 1 -- this task was not cleared away
      else
        local message = runAsynq()
        if not message then return false end
        begin(token, job, place)
        answer(token, job, message)
        return true
      end
    end
    staleBudget = staleBudget - 1
  end
  return false
end

-- A token has a lease already if the reply to this very call was lost.
local stopped, resent = pool.paused, false
for i, lease in ipairs(call('HMGET', leases, unpack(tokens))) do
  if lease then
    local job = loadJob(string.match(lease, '^%S+'))
    local message = job and job.state == 'running' and tasks.message(taskOf(job))
    if message then answer(tokens[i], job, message) else resent = true end
  elseif not stopped then
    stopped = not claim(tokens[i])
  end
end
for i = #passed, 1, -1 do tasks.restore(passed[i]) end
savePods()

local queued, wake, grow, more = count('queued'), firstScore(timers), false, 0
if queued > 0 and canAddPod() and needsPod() then
  if now >= pool.retryAt then grow = true else wake = math.min(wake, pool.retryAt) end
end
if not stopped then
  for i = 2, #free, 2 do more = more + full - free[i] end
end
return {
  'more', math.max(math.min(more, queued), (resent or staleBudget == 0) and 1 or 0), 'empty', #answers > 0 and queued == 0,
  'late', #answers == 0 and queued == 0, 'grow', grow, 'wake', wake and math.max(1, wake - now) or false, 'slots', pool.slots, 'burst', pool.burst,
}
