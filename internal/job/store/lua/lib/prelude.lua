-- The start of every script of a pool. asynq, tasksOf and postpone.lua come ahead of it.
--
-- KEYS[1] is the pool's hash; all its other keys share that prefix, and so its Cluster slot. One run serves one or
-- more calls of a script. ARGV begins with the number of calls, and of the keys and the arguments of their asynq
-- script. Each call then has those keys, those arguments, and its own.
--
-- A call answers a list of names and values, in which false means absent. Times are microseconds
-- on Redis's clock.
--
-- Three scripts run for every job, and most of their cost is Lua's. So they read only the fields that
-- they use, build few tables, and hand Redis text, because it formats a number as a float, slowly.

local prefix, fleet, poolID = string.match(KEYS[1], '^(fnfleet:{([^.]*)%.([^}]*)}:)pool$')
local tasks = tasksOf(fleet .. '.' .. poolID)
local timers, leases = prefix .. 'timers', prefix .. 'leases'
local FORMAT, SEALED_FORMAT = '1', '2'
local SCHEDULED = 'held' -- the stored name of that state

local function text(n) return string.format('%d', n) end

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local calls, asynqKeys, asynqWords = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[2] + ARGV[3]
-- Where the current call begins in ARGV, and how many words each has.
local at, width = 4, (#ARGV - 3) / calls
local answers = {}

local function args() return unpack(ARGV, at + asynqWords, at + width - 1) end

local function runAsynq()
  return asynq({ unpack(ARGV, at, at + asynqKeys - 1) }, { unpack(ARGV, at + asynqKeys, at + asynqWords - 1) })
end

local function publish(topic, message) call('PUBLISH', 'fnfleet:' .. fleet .. ':' .. topic, message) end

-- A full Redis refuses a script's first write if that could take memory, and none after it. This one changes nothing.
local function evenIfFull() call('HDEL', KEYS[1], '') end

local function firstScore(key) return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] or '') end

-- The numbers that most scripts need, as the run found them; all are 0 for a pool that does not exist.
local pool = call('HMGET', KEYS[1], 'max', 'slots', 'burst', 'maxCalls', 'maxQueued', 'bytes', 'retryAt', 'joined', 'left', 'revision', 'unanswered', 'paused', 'soleLease')
for i = 1, 10 do pool[i] = tonumber(pool[i] or 0) end
pool = {
  max = pool[1], slots = pool[2], burst = pool[3], maxCalls = pool[4], maxQueued = pool[5], bytes = pool[6], retryAt = pool[7],
  joined = pool[8], left = pool[9], revision = pool[10], unanswered = pool[11], paused = pool[12], soleLease = pool[13],
}

-- Counts that are cached for the whole batch.
local counts = {}

-- Reads further numbers of the pool.
local function numbers(...)
  local values = call('HMGET', KEYS[1], ...)
  for i = 1, #values do values[i] = tonumber(values[i] or 0) end
  return unpack(values)
end

-- Only a pool that is active in the fleet's index may gain jobs or pods: nothing visits any other.
local function isOpen(wanted) return pool.joined > pool.left and pool.revision >= tonumber(wanted) end

-- Applies what the fleet's index said of the pool's function at a time, unless the pool has a later update. Says whether it did.
local function notePause(paused, asOf)
  if tonumber(asOf) < numbers('pausedAsOf') then return false end
  pool.paused = paused == '1'
  call('HSET', KEYS[1], 'pausedAsOf', asOf)
  if pool.paused then call('HSET', KEYS[1], 'paused', '1') else call('HDEL', KEYS[1], 'paused') end
  return true
end

-- The jobs in a state, by creation time.
local function index(state) return prefix .. 'jobs:' .. state end

local function count(state) return call('ZCARD', index(state)) end
