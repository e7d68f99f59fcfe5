-- One step of a bulk change. Of the jobs in an index that were created from first to last, inclusive, it looks at up to window,
-- and cancels, deletes or finds for a retry up to limit. state and the arguments after it select them as in filter.lua.
-- Answers count; skipped, for failures with no input; jobs, as ids and the sizes of their inputs; ended and finished, of a
-- job that it cancelled; reopen if the pool is inactive; and first and last of what is left, if anything is.
local action, dryRun, kind, first, last, began, limit, window, state, owner, reason, key, labels = args()
dryRun, began, limit, window = dryRun == '1', tonumber(began), tonumber(limit), tonumber(window)
local selects = selector(state, owner, reason, key, labels)

-- Retries keep their order. Cancelling goes from the newest, or each job that follows an identical one would be queued in its place.
local ascending = action == 'retry'
local flat = call(ascending and 'ZRANGEBYSCORE' or 'ZREVRANGEBYSCORE', index(kind), ascending and first or last, ascending and last or first,
  'WITHSCORES', 'LIMIT', '0', text(window))

local count, skipped, retryable, ended = 0, 0, {}, nil
local function visit(job)
  if action == 'retry' then
    if not job.inputSize or job.parent then
      if not job.retriedAs and not job.parent then skipped = skipped + 1 end
      return
    end
    if not dryRun then append(retryable, job.id, job.inputSize) end
  elseif action == 'cancel' then
    -- Cancelling only the running jobs must spare those that have taken their slots since.
    if job.outcome or state == 'running' and tonumber(job.started or 0) > began then return end
    if not dryRun then
      abort(job, 'cancelled', 'Cancelled', 'the job was cancelled')
      ended = job
    end
  elseif not dryRun then
    set(job, 'expires', text(now))
    forget(job, 'deleted')
  end
  count = count + 1
end

-- The next step starts at a time, so this one stops only where the time changes. A full window may end within its last time.
local cutOff, rest = #flat == 2 * window and flat[#flat], nil
tasks.removeTogether(window, function()
  for i = 1, #flat, 2 do
    if i > 1 and flat[i + 1] ~= flat[i - 1] and (count >= limit or flat[i + 1] == cutOff) then
      rest = tonumber(flat[i + 1])
      return
    end
    local job = selects(flat[i]) and findJob(flat[i])
    if job and not job.expired then visit(job) end
  end
end)
if cutOff and not rest then rest = tonumber(cutOff) + (ascending and 1 or -1) end

local answer = { 'count', count, 'skipped', skipped, 'jobs', table.concat(retryable, ' ') }
append(answer, 'ended', ended and ended.id)
append(answer, 'finished', ended and ended.finished)
append(answer, 'reopen', count > 0 and not dryRun and action ~= 'retry' and not isOpen(0))
append(answer, 'first', rest and (ascending and text(rest) or first))
append(answer, 'last', rest and (ascending and last or text(rest)))
return answer
