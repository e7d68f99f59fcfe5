-- Puts a reserved pod to work. Answers ok unless the reservation has lapsed.
local name, address, secret, attachable = args()

local pod = loadPod(name)
if pod and pod.state == 'starting' then
  call('HSET', podKey(name), 'state', 'ready', 'address', address, 'secret', secret, 'attachable', attachable, 'released', now, 'readied', text(now))
  call('ZADD', readyPods, 0, name)
  call('ZREM', timers, 'p' .. name)
  call('HDEL', KEYS[1], 'failures', 'retryAt', 'startReason', 'startMessage', 'startTimedOut')
  pool.retryAt = 0
  revisions.countBadStarts(nil)
  setFlag('cutShort', nil)
  setFlag('yieldsUntil', nil)
  notifyWorkers()
end
return { 'ok', call('HEXISTS', podKey(name), 'released') == 1 }
