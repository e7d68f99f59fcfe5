-- A script's view of one asynq queue, and the only Lua that knows asynq's keys. call and later are those of the
-- store's postpone.lua. Times are microseconds, which asynq's tools need as whole seconds.
--
-- A task is a hash, in which asynq owns msg, state and pending_since. The store keeps the job's record in the same
-- hash. Tasks enter the pending list on the left, and leave it on the right, which is its front.
local function tasksOf(queue, call, later)
  local prefix = 'asynq:{' .. queue .. '}:'
  local pending, active, leases = prefix .. 'pending', prefix .. 'active', prefix .. 'lease'
  local tasks = {}

  -- The jobs of a batch mostly have the same second, so the last is remembered.
  local lastSeconds, lastText
  local function wholeSeconds(time)
    local seconds = math.ceil(time / 1000000)
    if seconds ~= lastSeconds then lastSeconds, lastText = seconds, string.format('%d', seconds) end
    return lastText
  end

  local function varint(n)
    if n < 128 then return string.char(n) end
    return string.char(n % 128 + 128) .. varint(math.floor(n / 128))
  end

  local keyPrefix, queueField, endedAt = prefix .. 't:', '\34' .. string.char(#queue) .. queue, nil

  function tasks.key(id) return keyPrefix .. id end

  -- The protobuf TaskMessage of a task: its type, its id and its queue.
  function tasks.message(id) return '\10\3job\26' .. string.char(#id) .. id .. queueField end

  -- The message of a task that has ended. A failed one has a reason.
  function tasks.lastMessage(id, time, reason)
    endedAt = endedAt or varint(math.floor(time / 1000000))
    if not reason then return '\10\3job\26' .. string.char(#id) .. id .. queueField .. '\104' .. endedAt end
    return tasks.message(id) .. '\58' .. varint(#reason) .. reason .. '\88' .. endedAt
  end

  -- The functions below only keep asynq's lists and sets. The caller writes the state into the hash: pending, scheduled,
  -- aggregating, active, completed or archived.

  function tasks.enqueue(id, atFront) later(atFront and 'RPUSH' or 'LPUSH', pending, id) end

  function tasks.schedule(id, time) later('ZADD', prefix .. 'scheduled', wholeSeconds(time), id) end

  -- Takes up to n ids off the front of the pending list.
  function tasks.pop(n) return call('RPOP', pending, string.format('%d', n)) or {} end

  function tasks.front() return call('LINDEX', pending, '-1') end

  function tasks.count(state)
    return call((state == 'pending' or state == 'active') and 'LLEN' or 'ZCARD', prefix .. state)
  end

  -- Gives the queue's groups. A group is a sorted set of tasks that are due, and whose state is aggregating. Nothing aggregates
  -- them, as no server is told to. The caller also writes a task's group into the field of that name.
  function tasks.groups()
    local groups = {}
    function groups.add(name, id, order) later('ZADD', prefix .. 'g:' .. name, order, id) end
    function groups.remove(name, id) later('ZREM', prefix .. 'g:' .. name, id) end
    function groups.pop(name) return call('ZPOPMIN', prefix .. 'g:' .. name)[1] end
    function groups.front(name) return call('ZRANGE', prefix .. 'g:' .. name, '0', '0')[1] end
    -- Lists a group for asynq's tools, or no longer.
    function groups.show(name, shown) later(shown and 'SADD' or 'SREM', prefix .. 'groups', name) end
    return groups
  end

  function tasks.activate(id) later('LPUSH', active, id) end

  function tasks.listActive() return call('LRANGE', active, '0', '-1') end

  -- The pending tasks that tasks.removeTogether has yet to remove.
  local gathered

  -- Takes a task out of the list or set of its state. The search of the pending list starts at its front, unless the
  -- task is likely to be recent.
  function tasks.remove(id, state, recent)
    if gathered and state == 'pending' then
      gathered[#gathered + 1] = id
    elseif state == 'active' or state == 'pending' then
      call('LREM', state == 'active' and active or pending, recent and '1' or '-1', id)
    else
      later('ZREM', prefix .. state, id)
    end
  end

  -- Runs change, which removes tasks from the newest on. Each would cost a search of the pending list. Here one search finds
  -- all that are within span entries of each other, and they are blanked, for one more to remove.
  function tasks.removeTogether(span, change)
    gathered = {}
    change()
    local ids, left, blanked = gathered, {}, 0
    gathered = nil
    for _, id in ipairs(ids) do left[id] = true end
    for _, id in ipairs(ids) do
      local from = left[id] and call('LPOS', pending, id)
      for i, other in ipairs(from and call('LRANGE', pending, from, from + span - 1) or {}) do
        if left[other] then
          call('LSET', pending, from + i - 1, '')
          left[other], blanked = nil, blanked + 1
        end
      end
    end
    if blanked > 0 then call('LREM', pending, blanked, '') end
  end

  -- Enters a task as completed or archived until a time.
  function tasks.retain(id, state, time) later('ZADD', prefix .. state, wholeSeconds(time), id) end

  -- Gives up to n completed or archived tasks whose time has come.
  function tasks.expired(state, time, n)
    return call('ZRANGEBYSCORE', prefix .. state, '-inf', string.format('%d', math.floor(time / 1000000)), 'LIMIT', '0', n)
  end

  -- Gives the time at which the next completed or archived task expires, or nil.
  function tasks.nextExpiry(state)
    local seconds = call('ZRANGE', prefix .. state, '0', '0', 'WITHSCORES')[2]
    return seconds and tonumber(seconds) * 1000000
  end

  -- Leases stay in microseconds, so asynq sees none as expired but one that ends at 0. That is the lease of an orphan:
  -- a call that runs on in its pod, and has no worker. time may be text.
  function tasks.lease(id, time) later('ZADD', leases, time, id) end

  function tasks.endLease(id) later('ZREM', leases, id) end

  function tasks.orphans(n) return call('ZRANGEBYSCORE', leases, '0', '0', 'LIMIT', '0', string.format('%d', n)) end

  -- Gives up to n leases that are not those of orphans, soonest first, as ids and the times at which they end.
  function tasks.leases(n)
    local flat = call('ZRANGEBYSCORE', leases, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', string.format('%d', n))
    for i = 2, #flat, 2 do flat[i] = tonumber(flat[i]) end
    return flat
  end

  -- Shows the queue as paused, or not, to asynq's tools.
  function tasks.showPaused(paused)
    if paused then call('SET', prefix .. 'paused', '1') else call('DEL', prefix .. 'paused') end
  end

  return tasks
end
