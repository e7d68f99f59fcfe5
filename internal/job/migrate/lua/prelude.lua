-- The start of every script of a pool. tasksOf comes ahead of it. KEYS[1] is the old format's hash of the pool, which
-- every old script reads first. Times are microseconds on Redis's clock.
local call = redis.call
local prefix, fleet, poolID = string.match(KEYS[1], '^(fnfleet:{([^.]*)%.([^}]*)}:)pool$')
local queue = fleet .. '.' .. poolID

local tasks = tasksOf(queue, call, function(name, key, first, second)
  if second then call(name, key, first, second) else call(name, key, first) end
end)

-- The old format kept a "ticket" in asynq's queue for each job that was due or running, with the id JOB.GENERATION.
local tickets = 'asynq:{' .. queue .. '}:'
local function isTicket(id) return string.find(id, '.', 1, true) ~= nil end

-- From a pool's fence until the end of its migration, these hold its old hash and its old queue.
local oldPool, oldQueue = prefix .. 'migrating', prefix .. 'migrating:queue'
local oldTimers, oldLeases = prefix .. 'timers', prefix .. 'leases'
local state, timers = prefix .. 'state', prefix .. 'due'
-- A hash of the unfinished jobs that old dispatchers wait for, to their inboxes. It expires by itself.
local waiters = prefix .. 'oldWaiters'
local OLD_STATES = { 'running', 'queued', 'held', 'succeeded', 'failed', 'cancelled' }

local function text(n) return string.format('%d', n) end

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Today's scripts know a job by the part of its id that follows the pool's.
local function taskOf(jobID) return string.sub(jobID, #poolID + 2) end

local function isOld() return call('TYPE', KEYS[1]).ok == 'hash' end

local function countOldJobs()
  local n = 0
  for _, name in ipairs(OLD_STATES) do n = n + call('ZCARD', prefix .. 'jobs:' .. name) end
  return n
end

-- A full Redis refuses a script's first write if that could take memory, and none after it.
call('HDEL', oldPool, '')
