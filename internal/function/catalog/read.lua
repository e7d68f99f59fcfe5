-- Answers the names and values of each hash in KEYS, as of one instant.
local hashes = {}
for i, key in ipairs(KEYS) do hashes[i] = redis.call('HGETALL', key) end
return hashes
