-- Lets one scheduler at a time work on a function's source, and spaces out the polls of all.
-- KEYS[1] holds a token, or "rest REVISION". ARGV: the token, the function's revision, take or end, and
-- how many milliseconds that lasts. Answers 0, or when to ask again.
local token, revision, mode, duration = unpack(ARGV)
local holder, rest = redis.call('GET', KEYS[1]), 'rest ' .. revision

if mode == 'end' then
  if holder == token then redis.call('SET', KEYS[1], rest, 'PX', duration) end
  return 0
end
if holder == rest then return math.max(1, redis.call('PTTL', KEYS[1])) end
if holder and holder ~= token and string.sub(holder, 1, 5) ~= 'rest ' then return 250 end
redis.call('SET', KEYS[1], token, 'PX', duration)
return 0
