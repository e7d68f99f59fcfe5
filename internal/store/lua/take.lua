-- If a slot is free: dequeues a ticket, leases the slot and begins an attempt, all under token.
-- Answers the attempt, if any, and what the worker should do next: again (take another), grow (start
-- a pod) and wake (recover after this long).
local token, ttl = args()

local function begin(job, name, message)
  local key = podKey(name)
  redis.call('ZADD', readyPods, redis.call('HINCRBY', key, 'load', 1), name)
  local calls = redis.call('HINCRBY', key, 'calls', 1)
  if pool.maxCalls > 0 and calls >= pool.maxCalls then drain(name) end
  redis.call('HSET', leases, token, job.id .. ' ' .. name)
  change(job, 'running', {
    attempt = token, attempts = string.format('%d', tonumber(job.attempts) + 1), pod = name, started = now,
  })
  return job, message
end

-- Gives the job and its ticket's message, or nil and whether a further take could find one.
local function claim()
  local lease = redis.call('HGET', leases, token)
  if lease then
    -- The reply to this very call was lost.
    local job = loadJob(string.match(lease, '^%S+'))
    local message = job and job.state == 'running' and tickets.message(ticketOf(job))
    if message then return job, message end
    return nil, true
  end

  for _ = 1, 100 do
    local ticket = tickets.next()
    if not ticket then return nil, false end
    local job = loadJob(string.match(ticket, '^[^.]*'))
    if not job or job.state ~= 'queued' or ticketOf(job) ~= ticket or not tickets.message(ticket) then
      -- A copy of a running job's ticket must not take the original with it.
      if job and job.state == 'running' and ticketOf(job) == ticket then tickets.skip() else tickets.withdraw(ticket) end
    elseif tonumber(job.deadline) <= now then
      expire(job)
    else
      local name = freePod(job.pod)
      local message = name and runAsynq()
      if not message then return nil, false end
      return begin(job, name, message)
    end
  end
  return nil, true
end

local reply = {}
local job, messageOrAgain = claim()
local queued = count('queued') > 0
if job then
  redis.call('ZADD', timers, now + tonumber(ttl), 'l' .. token)
  local address, secret = unpack(redis.call('HMGET', podKey(job.pod), 'address', 'secret'))
  reply = {
    id = job.id, ticket = ticketOf(job), message = messageOrAgain, input = redis.call('GET', inputKey(job.id)),
    timeout = job.timeout, maxOutput = job.maxOutput, pod = job.pod, address = address, secret = secret,
    slots = pool.slots, again = queued and freePod() ~= nil,
  }
else
  reply.again = messageOrAgain
end

local wake = firstScore(timers)
if queued and hasRoom() and isShort() then
  if now >= pool.retryAt then reply.grow = true else wake = math.min(wake, pool.retryAt) end
end
if wake then reply.wake = math.max(1, wake - now) end
return pack(reply)
