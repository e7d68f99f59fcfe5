-- Stores a function's build record. Answers 0 if the function is no longer at that revision.
-- KEYS are those of write.lua. ARGV: the channel to announce a change on, the name, its revision, the
-- record, which is empty to remove it, and perhaps a log.
local entries, _, versionKey, _, builds, logs = unpack(KEYS)
local channel, name, revision, record, log = unpack(ARGV)

if string.match(redis.call('HGET', entries, name) or '', '^%d+') ~= revision then return 0 end
if record == '' then
  redis.call('HDEL', builds, name)
  redis.call('HDEL', logs, name)
else
  redis.call('HSET', builds, name, record)
  if log then redis.call('HSET', logs, name, log) end
end
redis.call('INCR', versionKey)
redis.call('PUBLISH', channel, '')
return 1
