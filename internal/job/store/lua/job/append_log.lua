-- Adds a part to the log of a running job, for the holder of its lease, and sets its progress unless that is empty.
-- Answers stored, the offset after the last part that the call has stored, or nothing to any other worker. A part that
-- begins before that is ignored: it is a repeat, or comes from a worker that has just adopted the call.
local token, callID, id, offset, size, field, bytes, progress = args()

local job = call('HEXISTS', leases, token) == 1 and loadJob(id)
if not job or job.outcome or job.token ~= token then return {} end

local start = tonumber(job.logCall == callID and job.logStart or job.logEnd or 0)
local position = start + tonumber(offset)
if position >= tonumber(job.logEnd or 0) then
  addLogEntry(job, position, tonumber(size), job.attempts, field, bytes) -- a full Redis refuses its first write
  if job.logCall ~= callID then
    set(job, 'logCall', callID)
    set(job, 'logStart', text(start))
  end
  if progress ~= '' then
    set(job, 'progress', progress)
    noteChange(job)
  end
end
return { 'stored', text(job.logEnd - start) }
