-- Withdraws a take whose reply will never be read: gives back the attempts that it began, and keeps
-- it from beginning any if it is still on its way.
local tokens = { args() }
local ttl = table.remove(tokens)

call('SET', prefix .. 'revoked:' .. tokens[1], '', 'PX', ttl)
call('DEL', prefix .. 'waiting')
for _, token in ipairs(tokens) do
  local id = release(token)
  local job = id and loadJob(id)
  if job and job.state == 'running' and job.attempt == token then handBack(job, 0, '', '') end
end
notifyWorkers()
return {}
