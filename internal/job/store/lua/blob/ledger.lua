-- The ledger of one blob store, which blob_ledger.go describes. KEYS[1] is its sorted set. ARGV[1] is the action, and ARGV[2]
-- how long a hold lasts, in microseconds.
local due, action, ttl = KEYS[1], ARGV[1], tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local function text(n) return string.format('%d', n) end
local function entry(id) return due .. ':' .. id end
local function isGone(id) return redis.call('HEXISTS', entry(id), 'gone') == 1 or not redis.call('ZSCORE', due, id) end

if action == 'claim' and redis.call('ZCOUNT', due, '-inf', text(now)) == 0 then return {} end
-- A full Redis refuses a script's first write if that could take memory, and none after it.
redis.call('ZREM', due, '')

-- Answers the owner of the blobs that this ledger is for. The first call makes that ARGV[3].
if action == 'owner' then
  redis.call('SET', entry('owner'), ARGV[3], 'NX')
  return redis.call('GET', entry('owner'))
end

-- Gives a token a hold on a blob, which with create need not be known yet, and names a job that may come to use it.
-- Answers 0 if the blob is gone.
if action == 'create' or action == 'hold' then
  local id, token, job = ARGV[3], ARGV[4], ARGV[5]
  if action == 'hold' and isGone(id) then return 0 end
  redis.call('HSET', entry(id), 'hold:' .. token, text(now + ttl))
  if job ~= '' then redis.call('HSET', entry(id), 'job:' .. job, '1') end
  redis.call('HINCRBY', entry(id), 'version', '1')
  redis.call('ZADD', due, text(now + ttl), id)
  return 1
end

-- Has a blob looked at now, and first ends a token's hold if one is given.
if action == 'release' then
  local id, token = ARGV[3], ARGV[4]
  if not redis.call('ZSCORE', due, id) then return 0 end
  redis.call('HDEL', entry(id), 'hold:' .. token)
  redis.call('HINCRBY', entry(id), 'version', '1')
  return redis.call('ZADD', due, text(now), id)
end

-- Answers, for each due blob that nobody holds, its id, its version and its jobs. Another collector gets it after ttl. A hold
-- that has lapsed counts unless ARGV[4] is 1.
if action == 'claim' then
  local claimed = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', text(now), 'LIMIT', '0', ARGV[3])) do
    local fields, item, isHeld = redis.call('HGETALL', entry(id)), { id, '0' }, false
    for i = 1, #fields, 2 do
      local kind, name = string.match(fields[i], '^(%a+):?(.*)$')
      if kind == 'version' then item[2] = fields[i + 1] end
      if kind == 'job' then item[#item + 1] = name end
      if kind == 'hold' and (tonumber(fields[i + 1]) > now or ARGV[4] ~= '1') then isHeld = true end
    end
    redis.call('ZADD', due, text(now + ttl), id)
    claimed[#claimed + 1] = isHeld and {} or item
  end
  return claimed
end

-- Says what became of a claim, unless the entry has changed since. A blob that a job uses is due again after ARGV[5]. With 0 there, it
-- is gone from now on, and the answer is 1.
if action == 'settle' then
  local id, version, pause = ARGV[3], ARGV[4], tonumber(ARGV[5])
  if (redis.call('HGET', entry(id), 'version') or '0') ~= version or not redis.call('ZSCORE', due, id) then return 0 end
  if pause > 0 then
    redis.call('ZADD', due, text(now + pause), id)
    return 0
  end
  redis.call('HSET', entry(id), 'gone', '1')
  return 1
end

-- Forgets a blob that has been deleted.
if action == 'forget' then
  redis.call('DEL', entry(ARGV[3]))
  return redis.call('ZREM', due, ARGV[3])
end

-- With enter, adds the blobs that it lacks.
for i = 3, #ARGV do redis.call('ZADD', due, 'NX', text(now + ttl), ARGV[i]) end
return 0
