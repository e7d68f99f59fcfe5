-- Answers id and entry of each pool that is active or, if ARGV[1] is 1, has results to expire.
-- KEYS: as for index_join.lua.
local horizon = 0
if ARGV[1] == '1' then
  local clock = redis.call('TIME')
  horizon = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
end

local flat = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, horizon)) do
  flat[#flat + 1] = id
  flat[#flat + 1] = redis.call('HGET', KEYS[1], id) or '0'
end
return flat
