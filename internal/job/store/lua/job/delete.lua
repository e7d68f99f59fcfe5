-- Deletes a job that has ended, with all that it stored. Answers the job as it was, or nothing, and reopen if the pool is
-- inactive. A repeat with the same token answers deleted.
local id, token = args()

local job = findJob(id)
if not job or job.expired == 'deleted' then return { 'deleted', string.find(call('HGET', KEYS[1], 'deletions') or '', token, 1, true) ~= nil } end
local view = describe(job, 'summary')
if job.outcome then
  call('HSET', KEYS[1], 'deletions', token .. string.sub(call('HGET', KEYS[1], 'deletions') or '', 1, 64 * #token))
  set(job, 'expires', text(now))
  forget(job, 'deleted')
  append(view, 'deleted', true)
  append(view, 'reopen', not isOpen(0))
end
return view
