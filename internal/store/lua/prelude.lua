-- The start of every script of a pool. asynq and ticketsOf are defined ahead of it.
--
-- KEYS[1] is the pool's hash; all its other keys share that prefix, and so its Cluster slot.
-- ARGV[1] counts the arguments of the asynq script, which come next; the script's own come last.
-- Times are microseconds on Redis's clock.

local prefix, fleet, poolID = string.match(KEYS[1], '^(fnfleet:{(.-)%.(.-)}:)pool$')
local tickets = ticketsOf(fleet .. '.' .. poolID)
local timers, leases = prefix .. 'timers', prefix .. 'leases'
local FORMAT = 1

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])

local function args() return unpack(ARGV, tonumber(ARGV[1]) + 2) end

local function runAsynq() return asynq({ unpack(KEYS, 2) }, { unpack(ARGV, 2, tonumber(ARGV[1]) + 1) }) end

local function publish(topic, message) redis.call('PUBLISH', 'fnfleet:' .. fleet .. ':' .. topic, message) end

-- Reads a hash into a table, or gives nil.
local function load(key)
  local flat = redis.call('HGETALL', key)
  if #flat == 0 then return nil end
  local record = {}
  for i = 1, #flat, 2 do record[flat[i]] = flat[i + 1] end
  return record
end

-- Writes fields to a hash, and to the table that mirrors it.
local function save(key, record, fields)
  local flat = {}
  for name, value in pairs(fields) do
    record[name] = value
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', key, unpack(flat))
end

-- Turns a table into the string that record.go reads: name, space, length, colon, value, repeated.
local function pack(record)
  local parts = {}
  for name, value in pairs(record) do
    if value == true then value = '1' elseif type(value) == 'number' then value = string.format('%d', value) end
    if value then
      parts[#parts + 1] = name .. ' ' .. string.format('%d', #value) .. ':'
      parts[#parts + 1] = value
    end
  end
  return table.concat(parts)
end

local function firstScore(key) return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or '') end

-- The pool's numbers; all are 0 for a pool that does not exist.
local pool = {}
do
  local names = { 'revision', 'min', 'max', 'slots', 'idle', 'maxCalls', 'maxQueued', 'joined', 'left', 'bytes', 'retryAt' }
  local values = redis.call('HMGET', KEYS[1], unpack(names))
  for i, name in ipairs(names) do pool[name] = tonumber(values[i] or '0') end
end

-- Only a pool that is awake in the fleet's index may gain jobs or pods: nothing visits any other.
local function isOpen(revision) return pool.joined > pool.left and pool.revision >= tonumber(revision) end

-- The jobs in a state, by creation time.
local function index(state) return prefix .. 'jobs:' .. state end

local function count(state) return redis.call('ZCARD', index(state)) end
