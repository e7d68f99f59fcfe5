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

-- The pods whose leases this run changes, by name. savePods writes them back.
local leasing = {}

local function leasingPod(name)
  if not leasing[name] then
    local v = call('HMGET', podKey(name), 'state', 'load', 'calls', 'released', 'address', 'secret', 'readied')
    leasing[name] = {
      state = v[1], load = tonumber(v[2] or 0), calls = tonumber(v[3] or 0), released = v[4], address = v[5], secret = v[6], readied = v[7],
    }
  end
  return leasing[name]
end

local function savePods()
  for name, pod in pairs(leasing) do
    if pod.changed and pod.state then
      call('HSET', podKey(name), 'load', text(pod.load), 'calls', text(pod.calls), 'released', pod.released)
      call('ZADD', readyPods, 'XX', text(pod.load), name)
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

local function hasRoom() return call('SCARD', podNames) < pool.max end

-- Whether pods take calls beyond their slots, because no further pod can come.
local function isBursting() return pool.burst > pool.slots and not hasRoom() end

-- Gives the names and loads of up to n pods with a free slot, least loaded first, and the load at which one is full.
local function freePods(n)
  local full = isBursting() and pool.burst or pool.slots
  return call('ZRANGEBYSCORE', readyPods, '-inf', text(full - 1), 'WITHSCORES', 'LIMIT', '0', text(n)), full
end

-- Whether due jobs exceed the slots that are free or on their way.
local function isShort()
  local unserved = count('queued')
  if unserved == 0 or pool.paused then return false end
  for _, pod in ipairs(loadPods()) do
    if pod.state ~= 'draining' then unserved = unserved - math.max(0, pool.slots - pod.load) end
  end
  return unserved > 0
end

local rung = false

-- Wakes the workers when the run ends, if there is then something that one of them could do.
local function ring() rung = true end

local function soundRing()
  if rung and not pool.paused and count('queued') > 0 and (hasRoom() or freePods(1)[1]) then publish('work', poolID) end
end

-- The reason and message of the pool's last start if it failed and no pod is ready, and otherwise false.
local function startError()
  if pool.retryAt == 0 or call('ZCARD', readyPods) > 0 then return false, false end
  return unpack(call('HMGET', KEYS[1], 'startReason', 'startMessage'))
end

-- The same for whatever keeps the pool's jobs waiting.
local function obstacle()
  if pool.paused then return 'Paused', 'the function is paused; resume it with fnfleet resume' end
  return startError()
end

-- Ends a lease, and gives the id of the job that held it.
local function release(token)
  local lease = call('HGET', leases, token)
  later('ZREM', timers, 'l' .. token)
  if not lease then return nil end
  call('HDEL', leases, token)
  local id, name = string.match(lease, '^(%S+) (%S+)$')
  local pod = leasingPod(name)
  pod.load, pod.released, pod.changed = pod.load - 1, text(now), true
  return id
end
