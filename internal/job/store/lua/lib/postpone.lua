-- A command costs Redis more than its members do. So what a run adds to a set or removes from it, for however many
-- jobs, is gathered into one command. That is sent before any other that names the set first, or when the run ends.

local postponed = {}

-- Lua can unpack only so much.
local MAX_POSTPONED = 400

local function flush(key)
  local command = postponed[key]
  postponed[key] = nil
  redis.call(unpack(command))
end

local function flushAll()
  for key in pairs(postponed) do flush(key) end
end

local function call(name, key, ...)
  if postponed[key] then flush(key) end
  return redis.call(name, key, ...)
end

-- Postpones a command that takes any number of members, each of one or two words.
local function later(name, key, first, second)
  local command = postponed[key]
  if command then
    local n = #command
    if command[1] == name and n < MAX_POSTPONED then
      command[n + 1], command[n + 2] = first, second
      return
    end
    flush(key)
  end
  postponed[key] = { name, key, first, second }
end
