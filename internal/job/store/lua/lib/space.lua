-- The space that a function's jobs take in Redis. Unfinished jobs and results share maxBytes. Failures have a budget of
-- their own, and only what they hold beyond it counts against maxBytes.

-- What a job takes beside its input, its log and its result: its record, and its entries in the indexes. A record that has labels, a callback
-- or a history of retries says in its field `extra` how much more it takes.
local RECORD_BYTES = 1024
-- The budget of failures, as a share of maxBytes.
local FAILED_SHARE = 0.25

-- What the function's other pools hold, as share.lua last heard. That counts only while it is fresh.
local elsewhere = { waiting = 0, queuedBytes = 0, resultBytes = 0, failedOlder = 0, failedNewer = 0 }
if pool.elsewhere then
  local heard = cjson.decode(pool.elsewhere)
  if tonumber(heard.expires) > now then elsewhere = heard end
end

-- Adds a job's size to the pool's counts, or with a sign of -1 takes it out. A change to a job's size or outcome goes
-- between the two.
local function charge(job, sign)
  local account = not job.outcome and 'queuedBytes' or job.outcome == 'failed' and not job.expired and 'failedBytes' or 'resultBytes'
  pool[account] = pool[account] + sign * (job.size + (job.extra or 0) + (job.logBytes or 0) + (job.stepBytes or 0) + RECORD_BYTES)
end

local function failedBudget() return math.floor(pool.maxBytes * FAILED_SHARE) end

-- The bytes that ended jobs hold against maxBytes.
local function endedBytes()
  local excess = pool.failedBytes + elsewhere.failedOlder + elsewhere.failedNewer - pool.maxBytes * FAILED_SHARE
  return pool.resultBytes + elsewhere.resultBytes + (excess > 0 and excess or 0)
end

local function usedBytes() return pool.queuedBytes + elsewhere.queuedBytes + endedBytes() end

-- Whether jobs must wait until results have gone. Submissions stop at maxBytes, so only outputs that are larger than
-- their inputs can pass it. With no result to wait for, running jobs is the only way to free space.
local function isOutOfSpace() return usedBytes() > pool.maxBytes and endedBytes() > 0 end

-- While results outgrow their inputs, running a job would take a full Redis further past its limit. This finds out by
-- trying a write, and so tells only before the script's first.
local function wouldOverfillRedis()
  return pool.flags.growing and endedBytes() > 0 and type(redis.pcall('HSET', KEYS[1], 'function', pool.name)) == 'table'
end

-- Applies a dispatcher's retention settings. If a time is shorter than before, collect.lua then shortens what is stored.
local function setRetention(retention)
  if retention == pool.retention then return end
  local keep, keepFailed = pool.keep, pool.keepFailed
  pool.retention = retention
  readRetention()
  later('HSET', KEYS[1], 'retention', retention)
  if pool.keep < keep or pool.keepFailed < keepFailed then setFlag('shortening', 'succeeded 0') end
end
