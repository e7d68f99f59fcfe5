-- Part of the catalog's write.lua, so that a schedule starts and ends in one step with its definition, whether or not a
-- scheduler runs. keys are those of Keys in store.go.

local function schedulesOf(definition)
  if not definition or not string.find(definition, '"schedules":[', 1, true) then return {} end
  return cjson.decode(string.sub(definition, (string.find(definition, '{', 1, true))))['function'].spec.schedules or {}
end

-- Follows a function from its old definition to its new one, either of which may be absent. A schedule that keeps its cron
-- line is left alone. One that gets another also keeps the last, whose times up to now may not have been recorded yet.
local function defineSchedules(keys, name, old, new, now)
  local lines, states, due = unpack(keys)
  local kept = {}
  for _, schedule in ipairs(schedulesOf(new)) do
    local id = name .. '/' .. schedule.name
    kept[id] = true
    local stored = redis.call('HGET', lines, id)
    local was = stored and cjson.decode(stored)
    if not was or was.cron ~= schedule.cron or was.zone ~= schedule.timeZone then
      local line = { cron = schedule.cron, zone = schedule.timeZone, since = now }
      if was then line.earlier = { cron = was.cron, zone = was.zone, since = was.since } end
      redis.call('HSET', lines, id, cjson.encode(line))
    end
  end
  for _, schedule in ipairs(schedulesOf(old)) do
    local id = name .. '/' .. schedule.name
    if not kept[id] then
      redis.call('HDEL', lines, id)
      redis.call('HDEL', states, id)
      redis.call('ZREM', due, id)
    end
  end
end

