-- The pod registry. A pod is starting, ready or draining. All three count against the pool's
-- maximum; only ready ones are in the sorted set that ranks them by load.
--
-- A pod may have a limit of its own on its load, which lasts until it is idle: 0 while it runs a job that must be
-- alone, or else the load at which its agent had no memory for another call.

local podNames, readyPods = prefix .. 'pods', prefix .. 'ready'

-- These are added to the rank of a pod that is at its own limit, so that it has no free slot.
local AT_LIMIT, RUNS_ALONE = 1000000, 2000000

local function podKey(name) return prefix .. 'pod:' .. name end

local function loadPod(name)
  local v = call('HMGET', podKey(name), 'state', 'load', 'released', 'limit')
  return v[1] and { name = name, state = v[1], load = tonumber(v[2]), released = v[3] and tonumber(v[3]), limit = v[4] and tonumber(v[4]) }
end

local function loadPods()
  local pods = call('SMEMBERS', podNames)
  for i = 1, #pods do pods[i] = loadPod(pods[i]) end
  return pods
end

-- The pods whose leases this run changes, by name. savePods writes them back.
local leasing = {}

local function leasingPod(name)
  if not leasing[name] then
    local v = call('HMGET', podKey(name), 'state', 'load', 'calls', 'released', 'address', 'secret', 'readied', 'limit', 'attachable')
    leasing[name] = {
      state = v[1], load = tonumber(v[2] or 0), calls = tonumber(v[3] or 0), released = v[4], address = v[5], secret = v[6], readied = v[7],
      limit = v[8] and tonumber(v[8]), attachable = v[9] == '1',
    }
  end
  return leasing[name]
end

local function isAtLimit(pod) return pod.limit and pod.load >= pod.limit end

-- Sets the own limit of a pod whose leases this run changes, or with false removes it.
local function limitPod(name, limit)
  leasingPod(name).limit = limit
  if limit then call('HSET', podKey(name), 'limit', text(limit)) else call('HDEL', podKey(name), 'limit') end
end

local function savePods()
  for name, pod in pairs(leasing) do
    if pod.changed and pod.state then
      call('HSET', podKey(name), 'load', text(pod.load), 'calls', text(pod.calls), 'released', pod.released)
      local penalty = pod.limit == 0 and RUNS_ALONE or isAtLimit(pod) and AT_LIMIT or 0
      call('ZADD', readyPods, 'XX', text(pod.load + penalty), name)
    end
    leasing[name] = nil
  end
end

local function drain(name)
  if leasing[name] then leasing[name].state = 'draining' end
  call('HSET', podKey(name), 'state', 'draining')
  call('ZREM', readyPods, name)
  call('ZREM', timers, 'p' .. name)
end

local function isDrained(pod) return pod and pod.state == 'draining' and pod.load == 0 end

-- For a minute after a start that failed or was cut short, a pool takes no pod from a newer revision.
local function noteBadStart() setFlag('yieldsUntil', text(now + 60000000)) end

local function canAddPod() return call('SCARD', podNames) < pool.max end

-- Whether pods take calls beyond their slots, because no further pod can come.
local function isBursting() return pool.burst > pool.slots and not canAddPod() end

-- Gives the names and loads of up to n pods with a free slot, least loaded first, and the load at which one is full.
local function freePods(n)
  local full = isBursting() and pool.burst or pool.slots
  return call('ZRANGEBYSCORE', readyPods, '-inf', text(full - 1), 'WITHSCORES', 'LIMIT', '0', text(n)), full
end

-- Whether due jobs exceed the slots that are free or on their way, or one of them waits for an empty pod and none is.
local function needsPod()
  local unserved = backlog()
  if unserved == 0 or pool.paused or isOutOfSpace() then return false end
  local hasEmpty = false
  for _, pod in ipairs(loadPods()) do
    if pod.state ~= 'draining' then
      unserved = unserved - math.max(0, math.min(pool.slots, pod.limit or pool.slots) - pod.load)
      hasEmpty = hasEmpty or pod.load == 0
    end
  end
  if unserved > 0 or hasEmpty then return unserved > 0 end
  return pool.flags.needsEmptyPod and isDue({ state = call('HGET', tasks.key(pool.flags.needsEmptyPod), 'state') })
end

local notifying = false

-- Wakes the workers when the run ends, if there is then something that one of them could do, or a time to wait for.
local function notifyWorkers() notifying = true end

local function sendNotification()
  local hasWork = notifying and
    (pool.flags.orphans or not pool.paused and backlog() > 0 and not isOutOfSpace() and (freePods(1)[1] or canAddPod()))
  if hasWork or lanes and (notifying or lanes.hasChanged()) and lanes.unpromised() then publish('ready', poolID) end
end

-- The reason and message of the pool's last start if it failed and no pod is ready, and otherwise false.
local function startError()
  if pool.retryAt == 0 or call('ZCARD', readyPods) > 0 then return false, false end
  return unpack(call('HMGET', KEYS[1], 'startReason', 'startMessage'))
end

-- The reason and message of whatever keeps a job waiting, or false.
local function waitReason(job)
  if pool.paused then return 'Paused', 'the function is paused; resume it with fnfleet resume' end
  if isOutOfSpace() then
    return 'ResultsFull', 'the results of its function fill --max-pool-bytes; delete some, shorten spec.keep or --result-ttl, or raise the limit'
  end
  if wouldOverfillRedis() then
    return 'ResultsFull', 'Redis has no room for its result; delete jobs, shorten spec.keep or --result-ttl, or raise its maxmemory'
  end
  if revisions.isHalted() then
    return 'CanaryHalted', 'its revision has failed too often, and waits for a scheduler to withdraw it or let it go on; check that one runs'
  end
  local reason, message = startError()
  if not reason and limits and isDue(job) then reason, message = limits.explain(keyOf(job), laneOf(job)) end
  return reason or false, message or false
end

-- Frees the slot of a pod that a job has leased.
local function freeSlot(id, name)
  tasks.endLease(id)
  if lanes then lanes.stop(id) end
  local pod = leasingPod(name)
  pod.load, pod.released, pod.changed = pod.load - 1, nowText(), true
  if pod.limit and pod.load == 0 then limitPod(name, false) end
  if pool.flags.soleLease == id then setFlag('soleLease', nil) end
end

-- Ends the lease that a token holds.
local function release(token, id, name)
  call('HDEL', leases, token)
  freeSlot(id, name)
end

-- Gives the id of the job and the name of the pod that a token holds, or nothing.
local function leaseOf(token) return string.match(call('HGET', leases, token) or '', '^(%S+) (%S+)$') end

-- Leaves a job's call to whichever worker takes next. Its lease on the slot stays.
local function orphan(id)
  tasks.lease(id, 0)
  setFlag('orphans', true)
  notifyWorkers()
end
