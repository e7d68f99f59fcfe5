-- Changes one bundle. The arguments are an action, the bundle's digest in hex, and the action's own.
-- It answers 1 if the action is done, and 0 if it is refused. Sending one twice does no harm.
local record, uses, sizes, keys = unpack(KEYS)
local digest = ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function bytes(field)
  return tonumber(redis.call('HGET', sizes, field) or 0)
end

local actions = {}

-- Refuses to let the total grow beyond limit. The key may be empty.
function actions.put(key, bundle, limit)
  local growth = #bundle - bytes(digest)
  if growth > 0 and bytes('total') + growth > tonumber(limit) then
    return 0
  end
  redis.call('HSET', record, 'bundle', bundle)
  redis.call('HSET', sizes, digest, #bundle, 'total', bytes('total') + growth)
  if key ~= '' then
    redis.call('HSET', record, 'key:' .. key, 1)
    redis.call('HSET', keys, key, digest)
  end
  return actions.touch()
end

-- Refuses if there is no such bundle.
function actions.touch()
  if redis.call('EXISTS', record) == 0 then
    return 0
  end
  redis.call('ZADD', uses, string.format('%.0f', now), digest)
  return 1
end

-- Refuses if the bundle was put or touched less than age ms ago.
function actions.drop(age)
  if now - tonumber(redis.call('ZSCORE', uses, digest) or 0) < tonumber(age) then
    return 0
  end
  for _, field in ipairs(redis.call('HKEYS', record)) do
    local key = string.match(field, '^key:(.+)')
    if key and redis.call('HGET', keys, key) == digest then
      redis.call('HDEL', keys, key)
    end
  end
  redis.call('HSET', sizes, 'total', bytes('total') - bytes(digest))
  redis.call('HDEL', sizes, digest)
  redis.call('DEL', record)
  redis.call('ZREM', uses, digest)
  if redis.call('EXISTS', uses) == 0 then
    redis.call('DEL', sizes, keys)
  end
  return 1
end

return actions[ARGV[1]](unpack(ARGV, 3))
