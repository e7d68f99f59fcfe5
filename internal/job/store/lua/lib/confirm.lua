-- Writes a value again if it is still there, so that a WAIT on this connection covers it. Answers 1 if it is.
-- KEYS[1] is a hash that has it in a field or, with no field, a string. Any value will do for an empty one.
local field, wanted = unpack(ARGV)

local value
if field == '' then value = redis.call('GET', KEYS[1]) else value = redis.call('HGET', KEYS[1], field) end
if not value or wanted ~= '' and value ~= wanted then return 0 end
if field == '' then
  redis.call('PEXPIRE', KEYS[1], redis.call('PTTL', KEYS[1]))
else
  redis.call('HDEL', KEYS[1], '') -- see evenIfFull in prelude.lua
  redis.call('HSET', KEYS[1], field, value)
end
return 1
