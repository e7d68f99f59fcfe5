-- The fleet's queue of callbacks, whose keys callback_queue.go describes. tasksOf comes ahead of this. ARGV[1] names an
-- operation at the end of the file. Times are microseconds on Redis's clock.
--
-- Each receiver is one of asynq's groups, sorted by when its callbacks are due. A receiver has a window: the number of its
-- callbacks that may be on their way at once. So one that is slow holds few connections, and no take walks past its backlog.

local prefix, queue, fleet = string.match(KEYS[1], '^(fnfleet:{(([^.]*)%.[^}]*)}:)usage$')
local function call(...) return redis.call(...) end
local tasks = tasksOf(queue, call, call)
local groups = tasks.groups()
local usage, ready, sizes = KEYS[1], prefix .. 'ready', prefix .. 'sizes'

-- A window grows by one with each callback that is accepted, and halves with each that is not.
local MIN_WINDOW, MAX_WINDOW = 4, 64
-- What a callback takes beside its URL and its body: its other fields, its deliveries, and its entries in sets.
local TASK_BYTES = 2048

local function text(n) return string.format('%d', n) end
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A full Redis refuses no write after a script's first. Callbacks must move on there, as that is how it empties.
call('HDEL', usage, '')

local function number(field) return tonumber(call('HGET', usage, field) or 0) end
local function windowOf(receiver) return math.max(MIN_WINDOW, number('window:' .. receiver)) end

-- Gives the id of a receiver's next callback and when that is due, or nil if it has none or its window is full.
local function nextOf(receiver)
  if number('sending:' .. receiver) >= windowOf(receiver) then return nil end
  while true do
    local id = groups.front(receiver)
    if not id then return nil end
    local due = call('HGET', tasks.key(id), 'due')
    if due then return id, tonumber(due) end
    groups.remove(receiver, id) -- one of asynq's tools has deleted it
  end
end

-- Puts a receiver in its place among the ready ones, which is behind those that have waited longer. One with no
-- callback left is forgotten. Says whether it is ready.
local function rank(receiver)
  local id, due = nextOf(receiver)
  if id then
    call('ZADD', ready, text(math.max(due, now)), receiver)
    return true
  end
  call('ZREM', ready, receiver)
  if number('sending:' .. receiver) == 0 then
    call('HINCRBY', usage, 'bytes', text(0 - tonumber(call('ZSCORE', sizes, receiver) or 0)))
    call('ZREM', sizes, receiver)
    call('HDEL', usage, 'sending:' .. receiver, 'window:' .. receiver)
    groups.show(receiver, false)
    if call('EXISTS', sizes) == 0 then call('DEL', usage) end
  end
  return false
end

local function charge(receiver, size, sign)
  call('HINCRBY', usage, 'count', text(sign))
  call('HINCRBY', usage, 'bytes', text(sign * size))
  call('ZINCRBY', sizes, text(sign * size), receiver)
end

local function enqueue(id, receiver, due)
  call('HSET', tasks.key(id), 'state', 'aggregating', 'due', text(due), 'token', '')
  groups.add(receiver, id, text(due))
end

local function release(id, receiver)
  tasks.remove(id, 'active')
  tasks.endLease(id)
  if receiver then call('HINCRBY', usage, 'sending:' .. receiver, '-1') end
end

local operations = {}

-- Adds the callbacks that are not there yet. Each has seven arguments.
function operations.add()
  local notify = false
  for i = 2, #ARGV, 7 do
    local id, receiver, owner, urlKey, url, bodyKey, body = unpack(ARGV, i, i + 6)
    if call('EXISTS', tasks.key(id)) == 0 then
      local size = #url + #body + TASK_BYTES
      call('HSET', tasks.key(id), 'msg', tasks.message(id), 'group', receiver, 'created', text(now), 'size', text(size),
        'owner', owner, 'urlKey', urlKey, 'url', url, 'bodyKey', bodyKey, 'body', body)
      enqueue(id, receiver, now)
      groups.show(receiver, true)
      charge(receiver, size, 1)
      -- A receiver that is due keeps its place, or a stream of new callbacks would hold it back.
      if tonumber(call('ZSCORE', ready, receiver) or now + 1) > now and rank(receiver) then notify = true end
    end
  end
  if notify then call('PUBLISH', 'fnfleet:' .. fleet .. ':callbacks', '') end
  return {}
end

-- Leases up to limit callbacks that are due. Answers the state of the queue, the receivers that have filled their space, and
-- then each callback.
function operations.take()
  local token, limit, lease, maxBytes = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
  local leases = tasks.leases(64)
  for i = 1, #leases, 2 do
    if leases[i + 1] <= now then -- its dispatcher has gone
      local receiver = call('HGET', tasks.key(leases[i]), 'group')
      release(leases[i], receiver)
      if receiver then
        enqueue(leases[i], receiver, now)
        rank(receiver)
      end
    end
  end

  local answer = { {}, {} }
  for _, receiver in ipairs(call('ZRANGEBYSCORE', ready, '-inf', text(now), 'LIMIT', '0', text(limit))) do
    while limit > 0 do
      local id, due = nextOf(receiver)
      if not id or due > now then break end
      groups.remove(receiver, id)
      tasks.activate(id)
      tasks.lease(id, text(now + lease))
      call('HINCRBY', usage, 'sending:' .. receiver, '1')
      call('HSET', tasks.key(id), 'state', 'active', 'token', token, 'id', id, 'taken', text(now))
      answer[#answer + 1] = call('HGETALL', tasks.key(id))
      limit = limit - 1
    end
    rank(receiver)
    if limit == 0 then break end
  end

  local never = now + 86400000000
  local wake = math.min(tonumber(call('ZRANGE', ready, '0', '0', 'WITHSCORES')[2] or never), tasks.leases(1)[2] or never)
  local bytes = number('bytes')
  answer[1] = { 'count', text(number('count')), 'bytes', text(bytes), 'wait', text(math.max(0, wake - now)) }
  -- A receiver may take as much as is still free: one alone half of the space, and two a third each.
  answer[2] = call('ZREVRANGEBYSCORE', sizes, '+inf', text(maxBytes - bytes), 'LIMIT', '0', '1000')
  return answer
end

-- Ends a lease. The callback goes if pause is empty, and otherwise waits that long. how is accepted, refused or unsent.
function operations.settle()
  local id, token, how, pause, deliveries = unpack(ARGV, 2, 6)
  local v = call('HMGET', tasks.key(id), 'token', 'group', 'size')
  if v[1] ~= token then return {} end
  local receiver, window = v[2], windowOf(v[2])
  release(id, receiver)
  if how ~= 'unsent' then
    call('HSET', usage, 'window:' .. receiver, text(how == 'accepted' and math.min(MAX_WINDOW, window + 1) or math.floor(window / 2)))
  end
  if pause == '' then
    call('DEL', tasks.key(id))
    charge(receiver, tonumber(v[3]), -1)
  else
    call('HSET', tasks.key(id), 'deliveries', deliveries)
    enqueue(id, receiver, now + tonumber(pause))
  end
  rank(receiver)
  if how == 'unsent' then call('PUBLISH', 'fnfleet:' .. fleet .. ':callbacks', '') end
  return {}
end

return operations[ARGV[1]]()
