-- If a slot is free: dequeues a ticket, leases the slot and begins an attempt, all under token.
-- Answers the attempt, if any, and what the worker should do next: again (take another), empty (wait
-- for the next ticket), grow (start a pod) and wake (recover after this long).
local token, ttl = args()
if call('EXISTS', prefix .. 'revoked:' .. token) == 1 then return {} end

local function begin(job, name)
  local key = podKey(name)
  call('ZADD', readyPods, text(call('HINCRBY', key, 'load', '1')), name)
  local calls, maxCalls = call('HINCRBY', key, 'calls', '1'), numbers('maxCalls')
  if maxCalls > 0 and calls >= maxCalls then drain(name) end
  call('HSET', leases, token, job.id .. ' ' .. name)
  if job.attempt then call('HDEL', job.key, 'reason', 'message') end
  change(job, 'running', 'attempt', token, 'attempts', text(job.attempts + 1), 'pod', name, 'started', text(now))
end

-- Gives the job and its ticket's message, or nil and whether a further take could find one.
local function claim()
  local lease = call('HGET', leases, token)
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
    local current = job and ticketOf(job) == ticket
    if current and job.state == 'running' then
      tickets.skip() -- a copy, which must not take the original with it
    elseif not current or job.state ~= 'queued' or not tickets.message(ticket) then
      tickets.withdraw(ticket)
    elseif isOverdue(job) then
      expire(job)
    else
      local name = freePod(job.attempt and call('HGET', job.key, 'pod'))
      local message = name and runAsynq()
      if not message then return nil, false end
      begin(job, name)
      return job, message
    end
  end
  return nil, true
end

local job, messageOrAgain = claim()
if job then call('ZADD', timers, text(now + ttl), 'l' .. token) end

local queued, wake, grow = count('queued') > 0, firstScore(timers), false
if queued and hasRoom() and isShort() then
  if now >= pool.retryAt then grow = true else wake = math.min(wake, pool.retryAt) end
end
wake = wake and math.max(1, wake - now) or false
if not job then return { 'again', messageOrAgain, 'grow', grow, 'wake', wake } end

local timeout, maxOutput, name, trace, wholeLog, keyID, digest, cacheTTL, cacheSize =
  unpack(call('HMGET', job.key, 'timeout', 'maxOutput', 'pod', 'trace', 'wholeLog', 'key', 'digest', 'cacheTTL', 'cacheSize'))
local address, secret = unpack(call('HMGET', podKey(name), 'address', 'secret'))
return {
  'again', queued and freePod() ~= nil, 'empty', not queued, 'grow', grow, 'wake', wake,
  'id', job.id, 'ticket', ticketOf(job), 'message', messageOrAgain, 'input', call('GET', inputKey(job.id)),
  'timeout', timeout, 'maxOutput', maxOutput, 'pod', name, 'address', address, 'secret', secret, 'slots', pool.slots,
  'burst', pool.burst, 'trace', trace, 'wholeLog', wholeLog, 'key', keyID, 'digest', digest, 'cacheTTL', cacheTTL, 'cacheSize', cacheSize,
}
