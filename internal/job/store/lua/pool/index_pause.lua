-- Pauses a function, resumes it or, with no action, only looks. Answers the time, the function's pause or an empty
-- string, and the ids of its pools; or nothing if too many are paused. KEYS: as for index_join.lua.
local name, action, caller, most = unpack(ARGV)

local clock = redis.call('TIME')
local now = string.format('%d', tonumber(clock[1]) * 1000000 + tonumber(clock[2]))
redis.call('HDEL', KEYS[3], action == 'resume' and name or '') -- see evenIfFull in prelude.lua
if action == 'pause' and redis.call('HEXISTS', KEYS[3], name) == 0 then
  if redis.call('HLEN', KEYS[3]) >= tonumber(most) then return {} end
  redis.call('HSET', KEYS[3], name, now .. ' ' .. caller)
end

local answer = { now, redis.call('HGET', KEYS[3], name) or '' }
for _, id in ipairs(redis.call('SMEMBERS', KEYS[6])) do answer[#answer + 1] = id end
return answer
