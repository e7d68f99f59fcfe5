-- What a job has printed, beside the log in its result: its running call's log so far, and the logs of its earlier calls.
--
-- These are the entries of a sorted set. An entry's score is its position, which counts the bytes that all the job's calls
-- printed before it, so a reader needs only one number to go on. Its member is "POSITION ATTEMPT FIELD\nBYTES", where FIELD
-- is what the bytes are sealed as. The log in the result follows the last entry.
--
-- The job's record has logEnd, the position after the last entry; logBytes, the space that all take; logHead, the position
-- before which none is dropped; and logCall and logStart, the call that is appending and where its log begins.

-- The most that the entries take, how much of that is kept for the first ones, and what each takes besides its member.
local MAX_LOG_BYTES, HEAD_LOG_BYTES, LOG_ENTRY_BYTES = 131072, 40960, 96

local function chargeLog(job, bytes)
  charge(job, -1)
  bytes = (job.logBytes or 0) + bytes
  set(job, 'logBytes', bytes > 0 and text(bytes))
  charge(job, 1)
end

-- Adds an entry that stands for size printed bytes. The oldest entries after the head make room for it.
local function addLogEntry(job, position, size, attempt, field, bytes)
  local key, member = logKey(job.id), text(position) .. ' ' .. attempt .. ' ' .. field .. '\n' .. bytes
  call('ZADD', key, text(position), member)
  local head, before = tonumber(job.logHead or 0), tonumber(job.logBytes or 0)
  local total = before + #member + LOG_ENTRY_BYTES
  if position == head and total <= HEAD_LOG_BYTES then set(job, 'logHead', text(position + size)) end
  while total > MAX_LOG_BYTES do
    local oldest, last = call('ZRANGEBYSCORE', key, text(head), '+inf', 'LIMIT', '0', '16'), nil
    if not oldest[1] then break end
    for _, entry in ipairs(oldest) do
      if total > MAX_LOG_BYTES then total, last = total - #entry - LOG_ENTRY_BYTES, string.match(entry, '^%d+') end
    end
    call('ZREMRANGEBYSCORE', key, text(head), last)
  end
  set(job, 'logEnd', text(position + size))
  chargeLog(job, total - before)
end

-- Removes what a call has appended, as its whole log takes the place of that.
local function dropLiveLog(job, callID)
  if job.logCall ~= callID then return end
  local key, freed = logKey(job.id), 0
  for _, entry in ipairs(call('ZRANGEBYSCORE', key, job.logStart, '+inf')) do freed = freed + #entry + LOG_ENTRY_BYTES end
  call('ZREMRANGEBYSCORE', key, job.logStart, '+inf')
  chargeLog(job, -freed)
  set(job, 'logHead', job.logHead and text(math.min(tonumber(job.logHead), tonumber(job.logStart))))
  set(job, 'logEnd', job.logStart)
  set(job, 'logCall', nil)
  set(job, 'logStart', nil)
end

-- Follows the finish of a call that has a log. An ended job has that in its result. One that will run again keeps it as an
-- entry, unless its function is out of space. about has the call's attempt, and the size that the log had before its cut.
local function settleLog(job, callID, log, about)
  dropLiveLog(job, callID)
  if job.outcome or not about then return end
  local position = tonumber(job.logEnd or 0)
  if usedBytes() + #log > pool.maxBytes then
    set(job, 'logEnd', text(position + about.size))
  else
    addLogEntry(job, position, about.size, text(about.attempt), 'log', log)
  end
end
