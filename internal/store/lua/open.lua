-- Defines the pool and marks it awake, as of its entry in the fleet's index. Limits only move forward.
local epoch, definition, revision, min, max, slots, idle, maxCalls, maxQueued = args()

redis.call('PERSIST', KEYS[1])
if pool.joined == 0 or tonumber(revision) > pool.revision then
  save(KEYS[1], pool, {
    v = FORMAT, definition = definition, revision = revision, min = min, max = tonumber(max),
    slots = tonumber(slots), idle = idle, maxCalls = maxCalls, maxQueued = maxQueued,
  })
  ring()
end
redis.call('HSET', KEYS[1], 'joined', math.max(pool.joined, tonumber(epoch)))
return ''
