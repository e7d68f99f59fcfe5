-- A script's view of one asynq queue. Tickets enter the pending list on the left and leave it on
-- the right, which is its front.
local function ticketsOf(queue)
  local prefix = 'asynq:{' .. queue .. '}:'
  local pending = prefix .. 'pending'
  local tickets = {}

  -- The ticket that a dequeue would take, or false.
  function tickets.next() return redis.call('LINDEX', pending, '-1') end

  function tickets.front(n) return redis.call('LRANGE', pending, -n, -1) end

  function tickets.waiting() return redis.call('LLEN', pending) end

  -- The message that a dequeue answers with, or false.
  function tickets.message(id) return redis.call('HGET', prefix .. 't:' .. id, 'msg') end

  -- Moves the ticket that was put last to the front.
  function tickets.hurry() redis.call('LMOVE', pending, pending, 'LEFT', 'RIGHT') end

  -- Removes the front entry, but not the ticket that it names.
  function tickets.skip() redis.call('RPOP', pending) end

  -- Puts a skipped entry back at the front.
  function tickets.restore(id) redis.call('RPUSH', pending, id) end

  -- Removes a taken ticket, in place of asynq's acknowledgement.
  function tickets.spend(id)
    if redis.call('LREM', prefix .. 'active', '-1', id) == 0 then
      -- asynq's recoverer came first.
      redis.call('ZREM', prefix .. 'archived', id)
    end
    redis.call('ZREM', prefix .. 'lease', id)
    redis.call('DEL', prefix .. 't:' .. id)
  end

  -- Removes a waiting ticket. The search starts at the front unless the ticket is likely to be recent.
  function tickets.withdraw(id, recent)
    if redis.call('LREM', pending, recent and 1 or -1, id) == 0 then
      -- Something else has taken it.
      return tickets.spend(id)
    end
    redis.call('DEL', prefix .. 't:' .. id)
  end

  -- Removes what asynq leaves of a queue that no job needs.
  function tickets.purge()
    for _, id in ipairs(redis.call('LRANGE', pending, 0, -1)) do redis.call('DEL', prefix .. 't:' .. id) end
    redis.call('DEL', pending, prefix .. 'processed', prefix .. 'failed')
  end

  return tickets
end
