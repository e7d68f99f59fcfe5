-- Defines the pool and marks it active, as of its entry in the fleet's index. Limits only move forward.
local epoch, definition, revision, min, max, slots, idle, maxCalls, maxQueued, burst, paused = args()

call('PERSIST', KEYS[1])
notePause(paused, epoch)
if pool.joined == 0 or tonumber(revision) > pool.revision then
  call('HSET', KEYS[1], 'v', FORMAT, 'definition', definition, 'revision', revision,
    'min', min, 'max', max, 'slots', slots, 'burst', burst, 'idle', idle, 'maxCalls', maxCalls, 'maxQueued', maxQueued)
  pool.max, pool.slots, pool.burst = tonumber(max), tonumber(slots), tonumber(burst)
  notifyWorkers()
end
call('HSET', KEYS[1], 'joined', math.max(pool.joined, tonumber(epoch)))
return {}
