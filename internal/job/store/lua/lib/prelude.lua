-- The start of every script of a pool. postpone.lua and tasksOf come ahead of it.
--
-- KEYS[1] is the pool's hash; all its other keys share its hash tag, and so its Cluster slot. One run serves one or
-- more calls of a script. ARGV[1] is the number of calls, and each call's arguments follow.
--
-- A call answers a list of names and values, in which false means absent. Times are microseconds on Redis's clock.
-- A job's id here is its task's: the part of the public id that follows the pool's.
--
-- Three scripts run for every job, and most of their cost is commands. So each reads the pool's hash once and writes
-- it once, and hands Redis text, because it formats a number as a float, slowly.
--
-- In an assignment to several places, fields come before variables. The embedded Redis's Lua gets the other order wrong.

local prefix, fleet, poolID = string.match(KEYS[1], '^(fnfleet:{([^.]*)%.([^}]*)}:)state$')
local tasks = tasksOf(fleet .. '.' .. poolID, call, later)
local timers, leases = prefix .. 'due', prefix .. 'holders'
local FORMAT = '3'
-- An empty table that nothing writes to.
local NONE = {}

local function text(n) return string.format('%d', n) end

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Gives text(now), which is formatted only when now has changed.
local formatted, formattedText
local function nowText()
  if formatted ~= now then formatted, formattedText = now, text(now) end
  return formattedText
end

local calls = tonumber(ARGV[1])
-- Where the current call begins in ARGV, and how many arguments each has.
local at, width = 2, (#ARGV - 1) / calls
local answers = {}

local function args() return unpack(ARGV, at, at + width - 1) end

local function publish(topic, message) call('PUBLISH', 'fnfleet:' .. fleet .. ':' .. topic, message) end

-- A full Redis refuses a script's first write if that could take memory, and none after it. A script that must run in
-- a full Redis calls this first, or begins with a removal and sets hasWritten.
local hasWritten = false
local function evenIfFull()
  if not hasWritten then call('HDEL', KEYS[1], '') end
  hasWritten = true
end

local function firstScore(key) return tonumber(call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] or '') end

local function append(list, name, value)
  if value then
    local n = #list
    list[n + 1], list[n + 2] = name, value
  end
end

-- The fields of the pool's hash that most scripts need. store.go describes them. All numbers are 0 for a pool that
-- does not exist.
local pool = call('HMGET', KEYS[1], 'limits', 'retention', 'usage', 'retryAt', 'watchedUntil', 'function', 'paused', 'flags', 'elsewhere', 'lane', 'lanes',
  'number', 'tally', 'runs')
pool = {
  limits = pool[1] or '0 0 0 0 0 0 0 0', retention = pool[2] or '0 0 0 0', usage = pool[3] or '0 0 0 0 0 0',
  retryAt = tonumber(pool[4] or 0), watchedUntil = tonumber(pool[5] or 0), name = pool[6] or '', paused = pool[7],
  flags = pool[8] and cjson.decode(pool[8]) or {}, elsewhere = pool[9], lane = pool[10] or 'normal:', lanes = pool[11],
  number = pool[12], tally = pool[13], runs = pool[14] or nil,
}
do
  local a, b, c, d, e, f, g, h = string.match(pool.limits, '(%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')
  pool.max, pool.slots, pool.burst, pool.maxCalls = tonumber(a), tonumber(b), tonumber(c), tonumber(d)
  pool.maxQueued, pool.revision, pool.joined, pool.left = tonumber(e), tonumber(f), tonumber(g), tonumber(h)
  a, b, c, d, e, f = string.match(pool.usage, '(%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')
  pool.waiting, pool.queuedBytes, pool.resultBytes, pool.failedBytes = tonumber(a), tonumber(b), tonumber(c), tonumber(d)
  pool.wake, pool.takerUntil = tonumber(e), tonumber(f)
end

local function readRetention()
  local a, b, c, d = string.match(pool.retention, '(%S+) (%S+) (%S+) (%S+)')
  pool.keep, pool.keepFailed, pool.yieldAfter, pool.maxBytes = tonumber(a), tonumber(b), tonumber(c), tonumber(d)
end
readRetention()

local function saveLimits()
  later('HSET', KEYS[1], 'limits', string.format('%d %d %d %d %d %d %d %d',
    pool.max, pool.slots, pool.burst, pool.maxCalls, pool.maxQueued, pool.revision, pool.joined, pool.left))
end

-- Sets one of the pool's rare conditions, or with nil or false clears it. They share a field, so that a pool which has
-- none pays nothing for them.
local function setFlag(name, value)
  if pool.flags[name] == (value or nil) then return end
  pool.flags[name] = value or nil
  if next(pool.flags) then later('HSET', KEYS[1], 'flags', cjson.encode(pool.flags)) else call('HDEL', KEYS[1], 'flags') end
end

local function saveUsage()
  local usage = string.format('%d %d %d %d %d %d', pool.waiting, pool.queuedBytes, pool.resultBytes, pool.failedBytes, pool.wake, pool.takerUntil)
  if usage ~= pool.usage and pool.joined > 0 then later('HSET', KEYS[1], 'usage', usage) end
end

-- Reads further numbers of the pool.
local function numbers(...)
  local values = call('HMGET', KEYS[1], ...)
  for i = 1, #values do values[i] = tonumber(values[i] or 0) end
  return unpack(values)
end

-- Only a pool that is active in the fleet's index may gain jobs or pods: nothing visits any other at every tick.
local function isOpen(revision) return pool.joined > pool.left and pool.revision >= tonumber(revision) end

-- Notes that recover.lua has work at a time, and says whether that is its earliest.
local function wakeAt(time)
  local earliest = pool.wake == 0 or time < pool.wake
  if earliest then pool.wake = time end
  return earliest
end

-- Applies what the fleet's index said of the pool's function at a time, unless the pool has a later update. Says whether it did.
local function notePause(paused, asOf)
  if tonumber(asOf) < numbers('pausedAsOf') then return false end
  pool.paused = paused == '1'
  call('HSET', KEYS[1], 'pausedAsOf', asOf)
  if pool.paused then call('HSET', KEYS[1], 'paused', '1') else call('HDEL', KEYS[1], 'paused') end
  tasks.showPaused(pool.paused and pool.joined > pool.left)
  return true
end

-- The jobs of a kind, by creation time: open, sync (open, and its caller waits), succeeded, failed or cancelled.
local indexes = {}
local function index(kind)
  indexes[kind] = indexes[kind] or prefix .. 'index:' .. kind
  return indexes[kind]
end
