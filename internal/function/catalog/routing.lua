-- Stores a function's routing and its revisions. Answers 0 if its definition or its routing is not what the caller has read.
-- KEYS are those of write.lua. ARGV: the channel to announce a change on, the name, the version of its definition, the
-- routing that was read, the new one, the revisions, and the least that the catalog's version must then be.
local entries, _, versionKey, _, _, _, routings, revisions = unpack(KEYS)
local channel, name, defined, read, routing, history, least = unpack(ARGV)

local stored = redis.call('HGET', routings, name) or ''
if stored == routing then return 1 end -- the call was sent twice
if stored ~= read or string.match(redis.call('HGET', entries, name) or '', '^%d+') ~= defined then return 0 end
redis.call('HDEL', routings, '') -- a full Redis refuses no write after the first, and a rollback must work in one
redis.call('HSET', routings, name, routing)
redis.call('HSET', revisions, name, history)
if redis.call('INCR', versionKey) < tonumber(least) then redis.call('SET', versionKey, least) end
redis.call('PUBLISH', channel, '')
return 1
