-- Answers id and entry of each active pool. With a lookahead, it adds those that have a timer or an expiry within that
-- time, and with withWaiting those that have delayed jobs. KEYS: as for index_join.lua.
local entries, visits, _, waiting = unpack(KEYS)
local lookahead, withWaiting = unpack(ARGV)

local horizon = 0
if lookahead ~= '0' then
  local clock = redis.call('TIME')
  horizon = clock[1] * 1000000 + clock[2] + lookahead
end
local ids = redis.call('ZRANGEBYSCORE', visits, '0', string.format('%d', horizon))
for _, id in ipairs(withWaiting == '1' and redis.call('SMEMBERS', waiting) or {}) do ids[#ids + 1] = id end

local flat = {}
for first = 1, #ids, 500 do
  for i, entry in ipairs(redis.call('HMGET', entries, unpack(ids, first, math.min(#ids, first + 499)))) do
    flat[#flat + 1] = ids[first + i - 1]
    flat[#flat + 1] = entry or '0'
  end
end
return flat
