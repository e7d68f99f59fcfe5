-- Lanes decide which due job starts next. A lane holds the due jobs of one priority and one key, in order.
--
-- While a pool's due jobs are all of one lane and no limit applies, they are simply asynq's pending list, and the pool has
-- no `lanes`. Otherwise that list stays the lane that it was, and each other lane is one of asynq's groups. The pool goes
-- back to the plain list once no job is due or running.
--
-- Priorities take turns by stride scheduling, which counts starts. Within a priority, a lane is in one place:
--
--   ranked  A sorted set, by how many of its jobs run, and then by `pass`: the worker time that it has had.
--   fresh   A queue of lanes that have just got jobs and owe no time. They go first, but leave the ranked ones turns.
--   held    A sorted set of the lanes that a key's limit holds, by when to look at each again.
--   idle    Nowhere, as it has no due job.
--
-- A lane that comes back starts no lower than its priority's `clock`, so that it banks no credit. Each step takes a
-- fixed number of commands, however many lanes there are.

local function keyOf(job) return job.fairKey or job.owner or '' end

local function laneOf(job) return (job.priority or 'normal') .. ':' .. keyOf(job) end

local function isDue(job) return job.state == 'pending' or job.state == 'aggregating' end

-- stored is the field `lanes` of the pool's hash. Without it, the lanes begin with what the pool has.
local function newLanes(stored)
  local PRIORITIES, STRIDES = { 'high', 'normal', 'low' }, { 1, 4, 16 }
  -- In a rank, one running job outweighs any difference in pass, which is in milliseconds.
  local PER_RUNNING = 2 ^ 38
  -- Fresh lanes get at most this many starts in a row while a ranked one has none running.
  local MAX_FRESH_RUN = 16
  -- How many held lanes a run looks at, and for how many milliseconds an idle lane's pass is kept.
  local MAX_LOOKS, KEEP_IDLE = 200, '600000'

  local groups, heldKey, chargesKey = tasks.groups(), prefix .. 'held', prefix .. 'charges'
  local lanes, changed = {}, false

  -- due counts the jobs in all lanes, and startable those of them that no key's limit holds. Backlogs in pool_status.go
  -- reads the first. epoch tells the records of lanes from those that are left from before. nextLook is no later than the
  -- first time in held, and promised is when a worker will take again. turnClock is the last turn of any priority.
  local saved, read = {}, 0
  for word in string.gmatch(stored or '', '%S+') do saved[#saved + 1] = tonumber(word) end
  local function number()
    read = read + 1
    return saved[read] or 0
  end
  local due, startable, running, epoch, nextLook, promised, turnClock = number(), number(), number(), number(), number(), number(), number()
  local classes = {}
  for i, name in ipairs(PRIORITIES) do
    classes[i] = { name = name, stride = STRIDES[i] }
    for _, field in ipairs({ 'due', 'turn', 'clock', 'fresh', 'ranked', 'freshRun' }) do classes[i][field] = number() end
    classes[name] = classes[i]
  end

  local loaded, touched = {}, {}

  local function laneNamed(name)
    if not loaded[name] then
      local priority, key = string.match(name, '^(%a+):(.*)$')
      local record = call('GET', prefix .. 'lane:' .. name)
      if not record or tonumber(string.match(record, '^%S+')) ~= epoch then record = '0 idle 0 0 0 0 0' end
      local place, a, b, c, d, e = string.match(record, '%S+ (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')
      loaded[name] = {
        name = name, class = classes[priority], key = key, place = place,
        due = tonumber(a), startable = tonumber(b), running = tonumber(c), pass = tonumber(d), released = tonumber(e),
      }
    end
    return loaded[name]
  end

  -- Marks a lane to be put in its place before the next choice.
  local function touch(lane)
    if not lane.touched then touched[#touched + 1] = lane end
    lane.touched, lane.changed, changed = true, true, true
    return lane
  end

  local function setOf(class, place) return place == 'held' and heldKey or prefix .. place .. ':' .. class.name end

  local function firstOf(class, place)
    return class[place] > 0 and laneNamed(call('ZRANGE', setOf(class, place), '0', '0')[1])
  end

  local function move(lane, place)
    local class, was = lane.class, lane.place
    if was ~= 'idle' then later('ZREM', setOf(class, was), lane.name) end
    if class[was] then class[was] = class[was] - 1 end
    if class[place] then class[place] = class[place] + 1 end
    if (was == 'idle' or place == 'idle') and lane.name ~= pool.lane then groups.show(lane.name, was == 'idle') end
    lane.place = place
  end

  local function putInPlace(lane)
    local class, was = lane.class, lane.place
    local heldUntil = lane.due > 0 and limits and limits.holdOn(lane.key, lane.name)
    local place = lane.due == 0 and 'idle' or heldUntil and 'held' or was == 'fresh' and lane.hadTurn and 'ranked' or was
    if lane.due > 0 and not heldUntil and (was == 'idle' or was == 'held') then
      place = lane.running == 0 and lane.pass <= class.clock and 'fresh' or 'ranked'
      lane.pass, lane.released = math.max(lane.pass, class.clock), was == 'held' and now or 0
    end
    if place ~= was then move(lane, place) end

    if place == 'ranked' then
      later('ZADD', setOf(class, place), text(lane.running * PER_RUNNING + lane.pass), lane.name)
    elseif place == 'held' then
      later('ZADD', heldKey, text(heldUntil), lane.name)
      nextLook = math.min(nextLook, heldUntil)
    elseif place == 'fresh' and was ~= 'fresh' then
      now = now + 1
      later('ZADD', setOf(class, place), text(now), lane.name)
    end
    local allowed = class[place] and (limits and limits.allowKey(lane.key, lane.due) or lane.due) or 0
    startable = startable + allowed - lane.startable
    lane.startable, lane.touched, lane.hadTurn = allowed, false, false
  end

  local function settle()
    for _, lane in ipairs(touched) do putInPlace(lane) end
    if touched[1] then touched = {} end
  end

  local function countDue(lane, n)
    local class = touch(lane).class
    n = math.max(n, -lane.due)
    if class.due == 0 then class.turn = math.max(class.turn, turnClock + class.stride) end
    lane.due, class.due, due = lane.due + n, class.due + n, due + n
  end

  -- Looks again at the held lanes whose time has come.
  function lanes.release()
    if nextLook > now then return end
    for _, name in ipairs(call('ZRANGEBYSCORE', heldKey, '-inf', nowText(), 'LIMIT', '0', text(MAX_LOOKS))) do touch(laneNamed(name)) end
    settle()
    nextLook, changed = firstScore(heldKey) or NEVER, true
  end

  -- Makes every held lane due for a look, after the limits have changed.
  function lanes.releaseAll()
    call('ZUNIONSTORE', heldKey, '1', heldKey, 'WEIGHTS', '0')
    nextLook, promised = 0, 0
    lanes.release()
  end

  -- Gives the priority that has the next turn, or nil.
  local function chooseClass()
    settle()
    local class
    for _, other in ipairs(classes) do
      if other.fresh + other.ranked > 0 and (not class or other.turn < class.turn) then class = other end
    end
    return class
  end

  -- Gives the lane that has the next turn, or nil.
  local function choose()
    local class = chooseClass()
    if not class then return nil end
    local first = firstOf(class, 'ranked')
    local freshIsNext = not first or first.running > 0 or class.freshRun < math.min(MAX_FRESH_RUN, math.max(1, class.fresh / class.ranked))
    return freshIsNext and firstOf(class, 'fresh') or first
  end

  -- Enters a job at the back of its lane, or at the front.
  function lanes.add(job, atFront)
    local name = laneOf(job)
    if name == pool.lane then
      tasks.enqueue(job.id, atFront)
    else
      now = now + 1
      groups.add(name, job.id, atFront and job.created or text(now))
    end
    countDue(laneNamed(name), 1)
    return name ~= pool.lane and name
  end

  -- Notes that a due job has left its lane. The caller has taken a pending one out of its list.
  function lanes.remove(job)
    if job.state == 'aggregating' then groups.remove(job.group, job.id) end
    countDue(laneNamed(job.state == 'pending' and pool.lane or job.group), -1)
  end

  -- Takes the job that is to start next out of its lane, and gives its id and that lane's name. It gives nothing if no job may start.
  function lanes.pop()
    for _ = 1, MAX_LOOKS do
      local lane = (not limits or limits.nextStart() <= now) and choose()
      if not lane then return end
      if limits and limits.holdOn(lane.key, lane.name) then
        touch(lane) -- another pool has used up its key, or the limit is new
      else
        local id
        if lane.name == pool.lane then id = tasks.pop(1)[1] else id = groups.pop(lane.name) end
        countDue(lane, id and -1 or -lane.due) -- asynq's tools keep no count
        if id then return id, lane.name end
      end
    end
  end

  -- Counts the pending list anew, as asynq's tools and the migration add to it.
  function lanes.recount(pending)
    local lane = laneNamed(pool.lane)
    if lane.due ~= pending then countDue(lane, pending - lane.due) end
  end

  -- Adds 1 or -1 to the running jobs of a key, which bears on its lanes of every priority.
  local function countRunning(key, n)
    if not limits or not limits.perKey then return end
    limits.countRunning(key, n)
    for _, class in ipairs(classes) do
      local lane = class.due > 0 and laneNamed(class.name .. ':' .. key)
      if lane and lane.due > 0 then touch(lane) end
    end
  end

  -- Charges a lane for a slot from now on.
  local function charge(id, lane)
    later('HSET', chargesKey, id, nowText() .. ' ' .. lane.name)
    touch(lane).running, running = lane.running + 1, running + 1
    countRunning(lane.key, 1)
  end

  -- Notes that a job has started, which spends the turn of its priority and its lane.
  function lanes.start(job)
    local lane = laneNamed(laneOf(job))
    local class = lane.class
    turnClock = math.max(turnClock, class.turn)
    class.turn = turnClock + class.stride
    if lane.place == 'fresh' then
      lane.pass, lane.hadTurn, class.freshRun = math.max(lane.pass, class.clock), true, class.ranked > 0 and class.freshRun + 1 or 0
    else
      class.clock, class.freshRun = math.max(class.clock, lane.pass), 0
    end
    if limits then limits.noteStart(lane.key) end
    charge(job.id, lane)
  end

  -- Notes that a job's slot is free, and adds the time that it had to its lane's pass.
  function lanes.stop(id)
    local since, name = string.match(call('HGET', chargesKey, id) or '', '^(%S+) (.*)$')
    if not since then return end
    later('HDEL', chargesKey, id)
    local lane = touch(laneNamed(name))
    lane.running, lane.pass, running = lane.running - 1, lane.pass + math.max(1, math.floor((now - since) / 1000 + 0.5)), running - 1
    countRunning(lane.key, -1)
  end

  -- Adds the running jobs to the counts of the limits, or with -1 takes them out.
  function lanes.recountKeys(n)
    for _, value in ipairs(limits and call('HVALS', chargesKey) or NONE) do limits.countRunning(string.match(value, '^%S+ %a+:(.*)$'), n) end
  end

  function lanes.due() return due end

  function lanes.dueOf(key)
    local n = 0
    for _, class in ipairs(classes) do n = n + (class.due > 0 and laneNamed(class.name .. ':' .. key).due or 0) end
    return n
  end

  -- Counts the due jobs that no limit holds.
  function lanes.backlog()
    settle()
    if not limits then return due end
    return limits.allow(startable + (nextLook <= now and due > startable and 1 or 0), running)
  end

  -- Gives the ids of the jobs that are first in line in each priority, with the times until which limits held them.
  function lanes.fronts()
    local fronts = {}
    for _, class in ipairs(classes) do
      for _, place in ipairs({ 'fresh', 'ranked' }) do
        local lane = firstOf(class, place)
        local id = lane and (lane.name == pool.lane and tasks.front() or groups.front(lane.name))
        if id then fronts[id] = math.max(lane.released, limits and limits.nextStart() or 0) end
      end
    end
    return fronts
  end

  -- Gives the time at which a limit next lets a job start, if that is yet to come and no worker has promised to take by then.
  function lanes.unpromised()
    settle()
    local time = limits and due > 0 and not pool.paused and math.max(startable > 0 and 0 or nextLook, limits.nextStart())
    return time and time > now and time < NEVER and (promised <= now or promised > time) and time
  end

  -- Has the caller be the one worker to wait for that time, and gives how long that is.
  function lanes.promise()
    local time = lanes.unpromised()
    if time then promised, changed = time, true end
    return time and time - now
  end

  function lanes.hasChanged() return changed end

  function lanes.save()
    if not changed then return end
    local class = chooseClass()
    if limits then limits.awaitTurn(class and class.stride) end
    local isOver = due == 0 and running == 0
    for name, lane in pairs(loaded) do
      if lane.changed then
        local key = prefix .. 'lane:' .. name
        local record = string.format('%d %s %d %d %d %d %d', epoch, lane.place, lane.due, lane.startable, lane.running, lane.pass, lane.released)
        if lane.due + lane.running > 0 then
          call('SET', key, record)
        elseif lane.pass > lane.class.clock and not isOver then
          call('SET', key, record, 'PX', KEEP_IDLE)
        else
          call('DEL', key)
        end
      end
    end
    if isOver then return call('HDEL', KEYS[1], 'lanes') end
    local words = { string.format('%d %d %d %d %d %d %d', due, startable, running, epoch, nextLook, promised, turnClock) }
    for i, c in ipairs(classes) do words[i + 1] = string.format('%d %d %d %d %d %d', c.due, c.turn, c.clock, c.fresh, c.ranked, c.freshRun) end
    later('HSET', KEYS[1], 'lanes', table.concat(words, ' '))
  end

  if not stored then
    epoch, nextLook, changed = now, NEVER, true
    lanes.recount(tasks.count('pending'))
    laneNamed(pool.lane).pass = 1 -- it has had the pool to itself, so it is not fresh
    for _, lease in ipairs(call('HVALS', leases)) do
      local id = string.match(lease, '^%S+')
      local v = call('HMGET', tasks.key(id), 'priority', 'fairKey', 'owner')
      charge(id, laneNamed(laneOf({ priority = v[1], fairKey = v[2], owner = v[3] })))
    end
  end
  return lanes
end

-- It is nil while the pending list is all that the pool needs.
local lanes = pool.lanes and newLanes(pool.lanes)

-- Enters a due job in its lane. Gives the name of its group, or false if it is in the pending list.
local function addToLane(job, atFront)
  if not lanes then
    local name = laneOf(job)
    if name ~= pool.lane and tasks.count('pending') == 0 then
      pool.lane = name
      later('HSET', KEYS[1], 'lane', name)
    end
    if name == pool.lane and not limits then return tasks.enqueue(job.id, atFront) end
    lanes = newLanes()
  end
  return lanes.add(job, atFront)
end

-- Takes up to n jobs that may start out of their lanes. Gives their ids, and their lane's name if the pool has lanes.
local function popJobs(n)
  if not lanes then return tasks.pop(n) end
  local id, lane = lanes.pop()
  return { id }, lane
end

-- Counts the jobs that are due.
local function dueJobs() return lanes and lanes.due() or pool.waiting > 0 and tasks.count('pending') or 0 end

-- Counts the jobs that are due and wait only for a slot.
local function backlog() return lanes and lanes.backlog() or dueJobs() end

-- Whether there is a backlog. That is counted once for the whole batch.
local sawBacklog = false
local function hasBacklog()
  sawBacklog = sawBacklog or backlog() > 0
  return sawBacklog
end

-- Applies a function's spec.retry, and its limits on starts. Each is text, and empty for none.
local function setControls(retry, starts)
  setFlag('retry', retry ~= '' and retry)
  if starts == (pool.flags.limits or '') then return false end
  if lanes then lanes.recountKeys(-1) end
  if limits then limits.save() end
  setFlag('limits', starts ~= '' and starts)
  limits = pool.flags.limits and newLimits(starts)
  if lanes then
    lanes.recountKeys(1)
    lanes.releaseAll()
  elseif limits then
    lanes = newLanes()
  end
  return true
end

-- Takes a job that has ended out of its key's count, also where the limit has since been removed.
local function uncount(job)
  local counter = limits or newLimits('0 0 0 0 ' .. job.counted)
  counter.countUnfinished(keyOf(job), -1, 0)
  if not limits then counter.save() end
end

local function saveLanes()
  if lanes then lanes.save() end
  if limits then limits.save() end
end
