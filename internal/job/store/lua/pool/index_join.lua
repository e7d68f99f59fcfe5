-- Enters a pool in the fleet's index as active. Answers the entry's epoch, or -1 if the index is full; 1 if its function is
-- paused; and the time until which somebody watches. KEYS are those of indexKeys in pool_index.go.
local entries, visits, paused, waiting, watched, siblings = unpack(KEYS)
local id, name, most = unpack(ARGV)

local entry = redis.call('HGET', entries, id)
if not entry and redis.call('HLEN', entries) >= tonumber(most) then return { -1, 0, 0 } end
-- A pool that exists may be opened in a full Redis, to end or delete its jobs: see evenIfFull in prelude.lua.
if entry then redis.call('SREM', waiting, id) end

local clock = redis.call('TIME')
local epoch = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
if entry then epoch = math.max(epoch, tonumber(string.match(entry, '^%d+')) + 1) end
redis.call('HSET', entries, id, string.format('%d', epoch) .. ' ' .. name)
redis.call('ZADD', visits, 0, id)
redis.call('SADD', siblings, id)
return { epoch, redis.call('HEXISTS', paused, name), tonumber(redis.call('GET', watched) or 0) }
