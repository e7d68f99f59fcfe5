-- The limits on starts: spec.rate and spec.perKey. What they count is kept in keys that all the function's pools share,
-- so that they hold across its revisions. lanes.lua is the only one to act on them.

-- A time that never comes.
local NEVER = 9000000000000000

-- settings is the pool's flag of that name, which encodeStarts writes in pool_limits.go.
local function newLimits(settings)
  -- How often a lane asks again while another pool holds its key, as that pool cannot wake it.
  local POLL = 200000
  -- Where starts are less than FAST apart, one that is up to CATCH_UP late does not delay the next.
  local FAST, CATCH_UP = 100000, 50000

  local a, b, c, d, commonID = string.match(settings, '(%S+) (%S+) (%S+) (%S+) (%S+)')
  local interval, keyInterval, concurrency, maxQueued = tonumber(a), tonumber(b), tonumber(c), tonumber(d)
  local common = 'fnfleet:{' .. fleet .. '.' .. commonID .. '}:'
  local perKey = keyInterval > 0 or concurrency > 0 or maxQueued > 0
  local limits = { commonID = commonID, maxQueued = maxQueued, perKey = perKey }

  -- Gives the time to record for a start now. Rates have no burst, as the API behind a function may have none.
  local function startTime(last, spacing)
    return spacing < FAST and now - last - spacing <= CATCH_UP and math.min(now, last + spacing) or now
  end

  local function keepUntil(key, value, time)
    if time > now then call('SET', key, value, 'PX', text(math.ceil((time - now) / 1000))) else call('DEL', key) end
  end

  local lastStart, started

  -- While several of a function's pools have jobs, they take turns under spec.rate as priorities do within one. The hash
  -- `turns` has the clock, and the next turn of each pool that waits. A pool that does not have the first comes YIELD late,
  -- and so gets the start only if the other cannot use it.
  local YIELD, turns, delay = 30000, nil, 0
  if interval > 0 and elsewhere.waiting > 0 then
    local flat = call('HGETALL', common .. 'turns')
    turns = { clock = 0 }
    for i = 1, #flat, 2 do turns[flat[i]] = tonumber(flat[i + 1]) end
    for name, turn in pairs(turns) do
      if name ~= 'clock' and turn < (turns[poolID] or 0) then delay = YIELD end
    end
  end

  -- Enters the pool for a turn. stride is that of the priority of its next job, or nil if it has none that may start.
  function limits.awaitTurn(stride)
    if not turns then return end
    local key, own = common .. 'turns', turns[poolID]
    local clock = started and math.max(turns.clock, own or 0) or turns.clock
    local turn = stride and math.min(clock + stride, not started and own or math.huge)
    if turn == own and clock == turns.clock then return end
    call('HSET', key, 'clock', text(clock))
    if turn then call('HSET', key, poolID, text(turn)) else call('HDEL', key, poolID) end
    call('PEXPIRE', key, text(math.ceil(interval / 1000) + 60000))
  end

  -- Gives the time from which spec.rate allows the pool's next start.
  function limits.nextStart()
    if interval == 0 then return 0 end
    lastStart = lastStart or tonumber(call('GET', common .. 'rate') or 0)
    return lastStart + interval + (started and 0 or delay)
  end

  -- Gives how many of n jobs spec.rate lets ask for a slot. It is more than one only as far as starts are late for want of
  -- slots, so that pods come quickly for slow jobs, and not at all for those that only wait for their turn.
  function limits.allow(n, running)
    if interval == 0 or n == 0 then return n end
    local late = now - limits.nextStart()
    return late < 0 and 0 or math.min(n, 1 + math.min(running, math.floor(late / interval)))
  end

  -- A key's usage has its running jobs, and runsIn, the pool that runs them all or else "several"; its unfinished jobs that
  -- were submitted under maxQueued, and their last deadline; and its last start.
  local usages = {}

  local function usageOf(key)
    if not usages[key] then
      local running, runsIn, unfinished, lastDeadline, last =
        string.match(call('GET', common .. 'key:' .. key) or '0 - 0 0 0', '(%S+) (%S+) (%S+) (%S+) (%S+)')
      usages[key] = {
        running = tonumber(running), runsIn = runsIn, lastDeadline = tonumber(lastDeadline), lastStart = tonumber(last),
        -- One of asynq's tools may have deleted a job that was counted.
        unfinished = tonumber(lastDeadline) > now and tonumber(unfinished) or 0,
      }
    end
    return usages[key]
  end

  local function change(key)
    usageOf(key).changed = true
    return usages[key]
  end

  -- Whether a lane has due jobs in an older pool of the function, which go first. A canary does not wait for those, as the
  -- old revision keeps getting more. This reads the third word of the record that lanes.lua keeps of a lane.
  local function waitsInOlderPool(lane)
    for _, id in ipairs(not pool.flags.trial and elsewhere.older or NONE) do
      local record = call('GET', 'fnfleet:{' .. fleet .. '.' .. id .. '}:lane:' .. lane)
      if record and not string.find(record, '^%S+ %S+ 0 ') then return true end
    end
  end

  -- If a limit holds back the jobs of a key's lane, gives the time at which to ask again, and the reason.
  function limits.holdOn(key, lane)
    if not perKey then return nil end
    local usage = usageOf(key)
    if concurrency > 0 and usage.running >= concurrency then
      return usage.runsIn ~= poolID and now + POLL or NEVER, 'KeyConcurrencyLimit'
    elseif keyInterval > 0 and usage.lastStart + keyInterval > now then
      return usage.lastStart + keyInterval, 'KeyRateLimit'
    elseif concurrency + keyInterval > 0 and waitsInOlderPool(lane) then
      return now + POLL, concurrency > 0 and 'KeyConcurrencyLimit' or 'KeyRateLimit', 'its key has earlier jobs that wait for another revision'
    end
  end

  -- Gives how many of a key's n jobs may ask for a slot, if no limit holds them.
  function limits.allowKey(key, n)
    if keyInterval > 0 then return 1 end
    return concurrency > 0 and math.min(n, concurrency - usageOf(key).running) or n
  end

  -- Gives the reason and the message of the limit that holds the jobs of a key's lane, or nothing.
  function limits.explain(key, lane)
    local _, reason, message = limits.holdOn(key, lane)
    if message then return reason, message end
    if reason == 'KeyConcurrencyLimit' then return reason, 'its key has as many jobs running as spec.perKey.concurrency allows' end
    if reason then return reason, 'it waits for the turn of its key under spec.perKey.rate' end
    if limits.nextStart() > now then return 'RateLimit', 'it waits for its turn under spec.rate' end
  end

  -- Counts a start against the rates.
  function limits.noteStart(key)
    if limits.nextStart() > 0 then lastStart, started = startTime(lastStart, interval), true end
    if keyInterval > 0 then change(key).lastStart = startTime(usageOf(key).lastStart, keyInterval) end
  end

  -- Adds 1 or -1 to a key's running jobs.
  function limits.countRunning(key, n)
    if not perKey then return end
    local usage = change(key)
    if n > 0 then usage.runsIn = (usage.running == 0 or usage.runsIn == poolID) and poolID or 'several' end
    usage.running = math.max(0, usage.running + n)
  end

  -- Adds 1 or -1 to a key's unfinished jobs.
  function limits.countUnfinished(key, n, deadline)
    local usage = change(key)
    usage.unfinished, usage.lastDeadline = math.max(0, usage.unfinished + n), math.max(usage.lastDeadline, deadline)
  end

  function limits.waitingOf(key) return usageOf(key).unfinished - usageOf(key).running end

  function limits.save()
    if started then keepUntil(common .. 'rate', text(lastStart), lastStart + interval + CATCH_UP) end
    for key, u in pairs(usages) do
      if u.changed then
        local value = string.format('%d %s %d %d %d', u.running, u.runsIn, u.unfinished, u.lastDeadline, u.lastStart)
        local needed = math.max(u.unfinished > 0 and u.lastDeadline or 0, keyInterval > 0 and u.lastStart + keyInterval + CATCH_UP or 0)
        if u.running > 0 then call('SET', common .. 'key:' .. key, value) else keepUntil(common .. 'key:' .. key, value, needed) end
      end
    end
    started, usages = false, {}
  end

  return limits
end

-- It is nil for a function with no such limit.
local limits = pool.flags.limits and newLimits(pool.flags.limits)
