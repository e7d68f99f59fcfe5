-- Changes the catalog on behalf of a source. Answers nothing, or a name and the source that owns it instead.
-- KEYS: the hash of name to "revision definition", the hash of name to source, the version, and the hashes
-- of name to the revision that was warmed up, to its build record, to its build's log, to its routing and to its revisions.
-- Then come those of package schedule, whose define.lua runs ahead of this script.
-- ARGV: the channel to announce a change on, the source, the mode, and pairs of name and definition. An
-- empty definition removes the function.
--   put    writes all, unless another source owns one; force does so regardless
--   sync   makes these all the source's functions, and takes over any that differ
local entries, owners, versionKey, warmed, builds, logs, routings, revisions = unpack(KEYS)
local scheduleKeys = { unpack(KEYS, 9) }
local channel, source, mode = ARGV[1], ARGV[2], ARGV[3]

local clock = redis.call('TIME')
local version = math.max(tonumber(clock[1]) * 1000000 + tonumber(clock[2]), tonumber(redis.call('GET', versionKey) or '0') + 1)
version = string.format('%d', version)
local changed = false

local function remove(name)
  defineSchedules(scheduleKeys, name, redis.call('HGET', entries, name), nil, version)
  for _, hash in ipairs({ owners, warmed, builds, logs, routings, revisions }) do redis.call('HDEL', hash, name) end
  if redis.call('HDEL', entries, name) == 1 then changed = true end
end

if mode == 'put' then
  for i = 4, #ARGV, 2 do
    local owner = redis.call('HGET', owners, ARGV[i])
    if owner and owner ~= source then return { ARGV[i], owner } end
  end
end

-- A full Redis refuses a script's first write if that could take memory, and none after it. Functions that exist may be
-- changed all the same, as a shorter spec.keep is how Redis is emptied.
local grows = false
for i = 4, #ARGV, 2 do
  local stored = redis.call('HSTRLEN', entries, ARGV[i])
  grows = grows or stored == 0 or #ARGV[i + 1] > stored + 1024
end
if not grows then redis.call('HDEL', entries, '') end

local wanted = {}
for i = 4, #ARGV, 2 do
  local name, definition = ARGV[i], ARGV[i + 1]
  wanted[name] = true
  local entry = redis.call('HGET', entries, name)
  local same = entry and string.sub(entry, string.find(entry, ' ', 1, true) + 1) == definition
  if definition == '' then
    remove(name)
  -- Two files that agree share an entry, but the API must not be able to change what a file defines.
  elseif not same or (source ~= 'api' and redis.call('HGET', owners, name) == 'api') then
    redis.call('HSET', entries, name, version .. ' ' .. definition)
    redis.call('HSET', owners, name, source)
    defineSchedules(scheduleKeys, name, entry, definition, version)
    changed = true
  end
end
if mode == 'sync' then
  local flat = redis.call('HGETALL', owners)
  for i = 1, #flat, 2 do
    if flat[i + 1] == source and not wanted[flat[i]] then remove(flat[i]) end
  end
end

if changed then
  redis.call('SET', versionKey, version)
  redis.call('PUBLISH', channel, '')
end
return {}
