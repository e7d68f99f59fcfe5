-- The pod registry. A pod is starting, ready or draining. All three count against the pool's
-- maximum; only ready ones are in the sorted set that ranks them by load.

local podNames, readyPods = prefix .. 'pods', prefix .. 'ready'

local function podKey(name) return prefix .. 'pod:' .. name end

local function loadPods()
  local pods = {}
  for i, name in ipairs(redis.call('SMEMBERS', podNames)) do
    pods[i] = load(podKey(name))
  end
  return pods
end

local function drain(name)
  redis.call('HSET', podKey(name), 'state', 'draining')
  redis.call('ZREM', readyPods, name)
  redis.call('ZREM', timers, 'p' .. name)
end

local function isDrained(pod) return pod.state == 'draining' and tonumber(pod.load) == 0 end

-- Names the least loaded pod with a free slot, taking avoid only if there is no other.
local function freePod(avoid)
  local free = redis.call('ZRANGEBYSCORE', readyPods, '-inf', pool.slots - 1, 'LIMIT', 0, 2)
  if free[2] and free[1] == avoid then return free[2] end
  return free[1]
end

local function hasRoom() return redis.call('SCARD', podNames) < pool.max end

-- Whether due jobs exceed the slots that are free or on their way.
local function isShort()
  local unserved = count('queued')
  if unserved == 0 then return false end
  for _, pod in ipairs(loadPods()) do
    if pod.state ~= 'draining' then unserved = unserved - math.max(0, pool.slots - tonumber(pod.load)) end
  end
  return unserved > 0
end

-- Wakes the workers if there is something that one of them could do.
local function ring()
  if count('queued') > 0 and (freePod() or hasRoom()) then publish('work', poolID) end
end

-- Why no pod serves the pool, if its last start failed.
local function startError()
  if pool.retryAt == 0 or redis.call('ZCARD', readyPods) > 0 then return nil end
  return unpack(redis.call('HMGET', KEYS[1], 'startReason', 'startMessage'))
end

-- Ends a lease, and gives the id of the job that held it.
local function release(token)
  local lease = redis.call('HGET', leases, token)
  redis.call('ZREM', timers, 'l' .. token)
  if not lease then return nil end
  redis.call('HDEL', leases, token)
  local id, name = string.match(lease, '^(%S+) (%S+)$')
  local left = redis.call('HINCRBY', podKey(name), 'load', -1)
  redis.call('HSET', podKey(name), 'released', now)
  if redis.call('ZSCORE', readyPods, name) then redis.call('ZADD', readyPods, left, name) end
  return id
end
