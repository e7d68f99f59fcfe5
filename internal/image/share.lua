-- Offers a pin, if one is given, and returns the pin that stands and its age in ms, or nothing.
-- KEYS: the pin. ARGV: the TTL of a pin and of a gone one in ms, then optionally: the pin, its age in ms,
-- a channel, and the message that announces a change.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local value = redis.call('GET', KEYS[1]) or ''
-- A later release's record is neither understood nor spoilt.
if tonumber(string.match(value, '^{"v":(%d+)') or 1) > 1 then
  return {}
end
local at, pin = string.match(value, '^{"v":1,"at":(%d+),"pin":(.*)}$')
at = tonumber(at or 0)
if at > now then -- the clock was set back, so the age is unknown
  at = 0
end

local function gone()
  return string.sub(pin, 1, 7) == '{"gone"'
end

-- Of two lookups that overlap, the slower must not put back an older answer.
if ARGV[3] and now - ARGV[4] >= at then
  local changed = pin ~= ARGV[3]
  at, pin = now - ARGV[4], ARGV[3]
  redis.call('SET', KEYS[1], '{"v":1,"at":' .. string.format('%.0f', at) .. ',"pin":' .. pin .. '}', 'PX', gone() and ARGV[2] or ARGV[1])
  if changed then
    redis.call('PUBLISH', ARGV[5], ARGV[6])
  end
elseif not pin then
  return {}
elseif not gone() then
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return {pin, now - at}
