-- The start of every script of a pool. asynq and ticketsOf are defined ahead of it.
--
-- KEYS[1] is the pool's hash; all its other keys share that prefix, and so its Cluster slot.
-- ARGV[1] counts the arguments of the asynq script, which come next; the script's own come last.
-- A script answers a list of names and values, in which false means absent. Times are microseconds
-- on Redis's clock.
--
-- Three scripts run for every call, and most of their cost is Lua's. So they read only the fields that
-- they use, build few tables, and hand Redis text, because it formats a number as a float, slowly.

local prefix, fleet, poolID = string.match(KEYS[1], '^(fnfleet:{([^.]*)%.([^}]*)}:)pool$')
local tickets = ticketsOf(fleet .. '.' .. poolID)
local timers, leases = prefix .. 'timers', prefix .. 'leases'
local call = redis.call
local FORMAT, SEALED_FORMAT = '1', '2'

local function text(n) return string.format('%d', n) end

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function args() return unpack(ARGV, ARGV[1] + 2) end

local function runAsynq() return asynq({ unpack(KEYS, 2) }, { unpack(ARGV, 2, ARGV[1] + 1) }) end

local function publish(topic, message) call('PUBLISH', 'fnfleet:' .. fleet .. ':' .. topic, message) end

-- A full Redis refuses a script's first write if that could take memory, and none after it. This one changes nothing.
local function evenIfFull() call('HDEL', KEYS[1], '') end

local function firstScore(key) return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] or '') end

-- The numbers that most scripts need; all are 0 for a pool that does not exist.
local pool = call('HMGET', KEYS[1], 'max', 'slots', 'retryAt', 'burst', 'unanswered')
pool = {
  max = tonumber(pool[1] or 0), slots = tonumber(pool[2] or 0), retryAt = tonumber(pool[3] or 0), burst = tonumber(pool[4] or 0),
  unanswered = pool[5],
}

-- Reads further numbers of the pool.
local function numbers(...)
  local values = call('HMGET', KEYS[1], ...)
  for i = 1, #values do values[i] = tonumber(values[i] or 0) end
  return unpack(values)
end

-- Only a pool that is awake in the fleet's index may gain jobs or pods: nothing visits any other.
local function isOpen(wanted)
  local joined, left, revision = numbers('joined', 'left', 'revision')
  return joined > left and revision >= tonumber(wanted)
end

-- The jobs in a state, by creation time.
local function index(state) return prefix .. 'jobs:' .. state end

local function count(state) return call('ZCARD', index(state)) end
