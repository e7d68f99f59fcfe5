-- Adds counts to the present step, once for a token. KEYS[1] is the start of the steps' keys.
-- ARGV: the token, the seconds of a step and of its life, the most functions that it may have; then functions and their counts.
local token, step, life, limit = unpack(ARGV, 1, 4)

if not redis.call('SET', KEYS[1] .. ':added:' .. token, '', 'NX', 'EX', 30) then return 0 end
local key = KEYS[1] .. ':' .. string.format('%d', math.floor(redis.call('TIME')[1] / step))

local function add(to, from)
  for name, value in pairs(from) do
    if type(value) == 'table' then
      to[name] = add(to[name] or {}, value)
    elseif name == 'backlog' then
      to[name] = math.max(to[name] or 0, value)
    else
      to[name] = (to[name] or 0) + value
    end
  end
  return to
end

local capacity = limit - redis.call('HLEN', key)
for i = 5, #ARGV, 2 do
  local known = redis.call('HGET', key, ARGV[i])
  if known then
    redis.call('HSET', key, ARGV[i], cjson.encode(add(cjson.decode(known), cjson.decode(ARGV[i + 1]))))
  elseif capacity > 0 then
    redis.call('HSET', key, ARGV[i], ARGV[i + 1])
    capacity = capacity - 1
  end
end
redis.call('EXPIRE', key, life)
return 1
