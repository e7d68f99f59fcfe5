-- A script's view of one asynq queue. Tasks enter the pending list on the left and leave it on
-- the right, which is its front.
local function tasksOf(queue)
  local prefix = 'asynq:{' .. queue .. '}:'
  local pending = prefix .. 'pending'
  local tasks = {}

  -- The task that a dequeue would take, or false.
  function tasks.next() return redis.call('LINDEX', pending, '-1') end

  function tasks.front(n) return redis.call('LRANGE', pending, -n, -1) end

  function tasks.waiting() return redis.call('LLEN', pending) end

  -- The message that a dequeue answers with, or false.
  function tasks.message(id) return redis.call('HGET', prefix .. 't:' .. id, 'msg') end

  -- Moves the task that was put last to the front.
  function tasks.moveToFront() redis.call('LMOVE', pending, pending, 'LEFT', 'RIGHT') end

  -- Removes the front entry, but not the task that it names.
  function tasks.skip() redis.call('RPOP', pending) end

  -- Puts a skipped entry back at the front.
  function tasks.restore(id) redis.call('RPUSH', pending, id) end

  -- Removes a taken task, in place of asynq's acknowledgement.
  function tasks.removeActive(id)
    if redis.call('LREM', prefix .. 'active', '-1', id) == 0 then
      -- asynq's recoverer came first.
      redis.call('ZREM', prefix .. 'archived', id)
    end
    redis.call('ZREM', prefix .. 'lease', id)
    redis.call('DEL', prefix .. 't:' .. id)
  end

  -- Removes a waiting task. The search starts at the front unless the task is likely to be recent.
  function tasks.removePending(id, recent)
    if redis.call('LREM', pending, recent and 1 or -1, id) == 0 then
      -- Something else has taken it.
      return tasks.removeActive(id)
    end
    redis.call('DEL', prefix .. 't:' .. id)
  end

  -- Removes what asynq leaves of a queue that no job needs.
  function tasks.purge()
    for _, id in ipairs(redis.call('LRANGE', pending, 0, -1)) do redis.call('DEL', prefix .. 't:' .. id) end
    redis.call('DEL', pending, prefix .. 'processed', prefix .. 'failed')
  end

  return tasks
end
