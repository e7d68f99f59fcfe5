-- What a pool does for its function's revisions: it counts each one's calls, and stops a canary that fails too often.
-- pool_revision.go describes the fields. Both ride on writes that a run makes anyway.

local revisions = {}

-- A canary is judged on no fewer calls. rollout.MinCalls is the same number.
local MIN_TRIAL_CALLS = 20

-- Gives a canary's calls, failures and failed starts, and the line that its failures must stay under.
function revisions.trial()
  local a, b, c, d, e = string.match(pool.flags.trial, '(%S+) (%S+) (%S+) (%S+) (%S+)')
  return tonumber(a), tonumber(b), tonumber(c), tonumber(d), tonumber(e)
end

function revisions.saveTrial(...) setFlag('trial', string.format('%d %d %d %.4f %.6f', ...)) end

-- Whether a canary's jobs wait for a scheduler's verdict. However fast they come, it so fails few of them.
function revisions.isHalted()
  if not pool.flags.trial then return false end
  local ended, failures, _, base, slope = revisions.trial()
  return ended >= MIN_TRIAL_CALLS and failures > base + slope * ended
end

local function addToTotals(number, ended, failures, micros)
  local key = (call('HGET', KEYS[1], 'totals') or prefix .. 'totals:') .. number
  call('HINCRBY', key, 'calls', ended)
  call('HINCRBY', key, 'failures', failures)
  call('HINCRBY', key, 'micros', micros)
  call('EXPIRE', key, '7776000') -- 90 days
end

-- Moves the pool's counts to those of its revision, which outlast it.
function revisions.flush()
  if not pool.tally then return end
  addToTotals(pool.number, string.match(pool.tally, '(%S+) (%S+) (%S+)'))
  call('HDEL', KEYS[1], 'tally')
  pool.tally = false
end

-- Counts the end of a running job's attempt.
function revisions.count(job, failed)
  if not job.revision then return end
  local failure, took = failed and 1 or 0, math.max(0, now - job.started)
  if job.revision ~= pool.number then return addToTotals(job.revision, '1', text(failure), text(took)) end
  local a, b, c = string.match(pool.tally or '0 0 0', '(%S+) (%S+) (%S+)')
  pool.tally = string.format('%d %d %d', a + 1, b + failure, c + took)
  later('HSET', KEYS[1], 'tally', pool.tally)
  if pool.flags.trial then
    local ended, failures, badStarts, base, slope = revisions.trial()
    revisions.saveTrial(ended + 1, failures + failure, badStarts, base, slope)
  end
end

-- Adds to a canary's failed starts, or with nil forgets them.
function revisions.countBadStarts(n)
  if not pool.flags.trial then return end
  local ended, failures, badStarts, base, slope = revisions.trial()
  revisions.saveTrial(ended, failures, n and badStarts + n or 0, base, slope)
end
