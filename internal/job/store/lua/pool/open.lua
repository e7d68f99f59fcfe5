-- Defines the pool and marks it active, as of its entry in the fleet's index. Limits only move forward.
local epoch, definition, name, image, builtin, revision, min, max, slots, idle, maxCalls, maxQueued, burst, paused, watchedUntil,
  retry, starts, isPipeline, number, totals, isCanary, runs = args()

-- Has the pool's waiting jobs run another spec. Its pods finish their calls, and what was learnt of the old spec goes.
local function changeSpec()
  local was = call('HGET', KEYS[1], 'definition')
  if was then call('HSET', KEYS[1], 'was:' .. (pool.runs or ''), was) end
  if runs ~= '' then call('HSET', KEYS[1], 'runs', runs) else call('HDEL', KEYS[1], 'runs') end
  for _, pod in ipairs(call('SMEMBERS', podNames)) do drain(pod) end
  call('HDEL', KEYS[1], 'failures', 'retryAt', 'startReason', 'startMessage', 'startTimedOut')
  pool.runs, pool.retryAt = runs ~= '' and runs or nil, 0
  for _, flag in ipairs({ 'unanswered', 'cutShort', 'yieldsUntil' }) do setFlag(flag, nil) end
end

local function changeRevision()
  if number ~= pool.number or totals ~= call('HGET', KEYS[1], 'totals') then
    revisions.flush()
    call('HSET', KEYS[1], 'number', number, 'totals', totals)
    pool.number = number
    setFlag('trial', nil)
  end
  -- Until a scheduler has compared it with the old revision, a canary may fail three calls.
  setFlag('trial', isCanary == '1' and (pool.flags.trial or '0 0 0 3 0'))
end

call('PERSIST', KEYS[1])
local isNew = pool.joined == 0
pool.joined = math.max(pool.joined, tonumber(epoch))
if not notePause(paused, epoch) then tasks.showPaused(pool.paused) end
if isNew or tonumber(revision) > pool.revision then
  if runs ~= (pool.runs or '') then changeSpec() end
  if number ~= '0' then changeRevision() end
  call('HSET', KEYS[1], 'v', FORMAT, 'definition', definition, 'function', name, 'min', min, 'idle', idle)
  setFlag(pool.runs and 'runsImage' or 'image', image ~= '' and image)
  setFlag('builtin', builtin ~= '' and builtin)
  pool.max, pool.slots, pool.burst = tonumber(max), tonumber(slots), tonumber(burst)
  pool.maxCalls, pool.maxQueued, pool.revision = tonumber(maxCalls), tonumber(maxQueued), tonumber(revision)
  setFlag('pipeline', isPipeline == '1')
  setFlag('superseded', nil)
  setControls(retry, starts)
  notifyWorkers()
end
if tonumber(watchedUntil) > pool.watchedUntil then call('HSET', KEYS[1], 'watchedUntil', watchedUntil) end
saveLimits()
return {}
