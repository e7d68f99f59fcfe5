-- Defines the pool and marks it active, as of its entry in the fleet's index. Limits only move forward.
local epoch, definition, name, image, builtin, revision, min, max, slots, idle, maxCalls, maxQueued, burst, paused, watchedUntil,
  retry, starts, isPipeline = args()

call('PERSIST', KEYS[1])
local isNew = pool.joined == 0
pool.joined = math.max(pool.joined, tonumber(epoch))
if not notePause(paused, epoch) then tasks.showPaused(pool.paused) end
if isNew or tonumber(revision) > pool.revision then
  call('HSET', KEYS[1], 'v', FORMAT, 'definition', definition, 'function', name, 'min', min, 'idle', idle)
  setFlag('image', image ~= '' and image)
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
