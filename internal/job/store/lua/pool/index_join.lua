-- Enters a pool in the fleet's index as active. Answers the entry's epoch, or -1 if the index is full, and 1 if its function is paused.
-- KEYS: the hash of pool id to "epoch function", the sorted set of when to visit each pool, and the hash of
-- paused function to "time caller".
local id, name, most = unpack(ARGV)

local entry = redis.call('HGET', KEYS[1], id)
if not entry and redis.call('HLEN', KEYS[1]) >= tonumber(most) then return { -1, 0 } end

local clock = redis.call('TIME')
local epoch = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
if entry then epoch = math.max(epoch, tonumber(string.match(entry, '^%d+')) + 1) end
redis.call('HSET', KEYS[1], id, string.format('%d', epoch) .. ' ' .. name)
redis.call('ZADD', KEYS[2], 0, id)
return { epoch, redis.call('HEXISTS', KEYS[3], name) }
