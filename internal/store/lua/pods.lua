-- The pod registry. A pod is starting, ready or draining. All three count against the pool's
-- maximum; only ready ones are in the sorted set that ranks them by load.

local podNames, readyPods = prefix .. 'pods', prefix .. 'ready'

local function podKey(name) return prefix .. 'pod:' .. name end

local function loadPod(name)
  local v = call('HMGET', podKey(name), 'state', 'load', 'released')
  return v[1] and { name = name, state = v[1], load = tonumber(v[2]), released = v[3] and tonumber(v[3]) }
end

local function loadPods()
  local pods = call('SMEMBERS', podNames)
  for i = 1, #pods do pods[i] = loadPod(pods[i]) end
  return pods
end

local function drain(name)
  call('HSET', podKey(name), 'state', 'draining')
  call('ZREM', readyPods, name)
  call('ZREM', timers, 'p' .. name)
end

local function isDrained(pod) return pod and pod.state == 'draining' and pod.load == 0 end

local function hasRoom() return call('SCARD', podNames) < pool.max end

-- Whether pods take calls beyond their slots, because no further pod can come.
local function isBursting() return pool.burst > pool.slots and not hasRoom() end

-- Names the least loaded pod with a free slot, taking avoid only if there is no other.
local function freePod(avoid)
  local free = call('ZRANGEBYSCORE', readyPods, '-inf', text((isBursting() and pool.burst or pool.slots) - 1), 'LIMIT', '0', '2')
  if free[2] and free[1] == avoid then return free[2] end
  return free[1]
end

-- Whether due jobs exceed the slots that are free or on their way.
local function isShort()
  local unserved = count('queued')
  if unserved == 0 then return false end
  for _, pod in ipairs(loadPods()) do
    if pod.state ~= 'draining' then unserved = unserved - math.max(0, pool.slots - pod.load) end
  end
  return unserved > 0
end

-- Wakes the workers if there is something that one of them could do.
local function ring()
  if count('queued') > 0 and (hasRoom() or freePod()) then publish('work', poolID) end
end

-- The reason and message of the pool's last start if it failed and no pod is ready, and otherwise false.
local function startError()
  if pool.retryAt == 0 or call('ZCARD', readyPods) > 0 then return false, false end
  return unpack(call('HMGET', KEYS[1], 'startReason', 'startMessage'))
end

-- Ends a lease, and gives the id of the job that held it.
local function release(token)
  local lease = call('HGET', leases, token)
  call('ZREM', timers, 'l' .. token)
  if not lease then return nil end
  call('HDEL', leases, token)
  local id, name = string.match(lease, '^(%S+) (%S+)$')
  local key = podKey(name)
  call('ZADD', readyPods, 'XX', text(call('HINCRBY', key, 'load', '-1')), name)
  call('HSET', key, 'released', text(now))
  return id
end
