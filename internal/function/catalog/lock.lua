-- The build lock lets one scheduler at a time work on a function's source. Unlocking starts a cooldown in which no
-- scheduler gets the lock, so the fleet polls a source once in each interval, however many schedulers it has.
-- KEYS[1] holds the holder's token or, during a cooldown, "rest REVISION". A new revision ignores an old one's cooldown.
-- ARGV: the token, the function's revision, lock or unlock, and the milliseconds that the lock or the cooldown lasts.
-- Answers 0, or the milliseconds after which to ask again.
local token, revision, mode, duration = unpack(ARGV)
local holder, cooldown = redis.call('GET', KEYS[1]), 'rest ' .. revision

if mode == 'unlock' then
  if holder == token then redis.call('SET', KEYS[1], cooldown, 'PX', duration) end
  return 0
end
if holder == cooldown then return math.max(1, redis.call('PTTL', KEYS[1])) end
if holder and holder ~= token and string.sub(holder, 1, 5) ~= 'rest ' then return 250 end
redis.call('SET', KEYS[1], token, 'PX', duration)
return 0
