-- Offers a pin, if one is given, and returns the stored pin and its age in ms, or nothing.
-- The key is the pin's. Times are in ms, and the message announces a change.
local ttl, offer, age, shared, channel, message = unpack(ARGV)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local value = redis.call('GET', KEYS[1]) or ''
if tonumber(string.match(value, '^{"v":(%d+)') or 1) > 1 then
  return {} -- a later release wrote this record, so neither read nor replace it
end
local at, pin = string.match(value, '^{"v":1,"at":(%d+),"pin":(.*)}$')
at = tonumber(at or 0)
if at > now then -- the clock was set back, so the age is unknown
  at = 0
end

-- A pin that was read from Redis is stored only if the key is missing. A slow lookup must not replace a newer answer.
if offer and (not pin or shared == '0' and now - age >= at) then
  if pin ~= offer then
    redis.call('PUBLISH', channel, message)
  end
  at, pin = now - age, offer
  redis.call('SET', KEYS[1], string.format('{"v":1,"at":%.0f,"pin":', at) .. pin .. '}')
end
redis.call('PEXPIRE', KEYS[1], ttl)
return pin and {pin, now - at} or {}
