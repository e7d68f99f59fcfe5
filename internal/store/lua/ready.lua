-- Puts a reserved pod to work. Answers ok unless the reservation has lapsed.
local name, address, secret = args()

local pod = load(podKey(name))
if pod and pod.state == 'starting' then
  save(podKey(name), pod, { state = 'ready', address = address, secret = secret, released = now })
  redis.call('ZADD', readyPods, 0, name)
  redis.call('ZREM', timers, 'p' .. name)
  redis.call('HDEL', KEYS[1], 'failures', 'retryAt', 'startReason', 'startMessage')
  ring()
end
return pack({ ok = pod and pod.released ~= nil })
