-- Withdraws a take whose reply will never be read: gives back the attempt if it began one, and keeps
-- it from beginning one if it is still on its way.
local token, ttl = args()

call('SET', prefix .. 'revoked:' .. token, '', 'PX', ttl)
call('DEL', prefix .. 'waiting')
local id = release(token)
local job = id and loadJob(id)
if job and job.state == 'running' and job.attempt == token then handBack(job, 0) end
ring()
return {}
