-- Withdraws a take whose reply will never be read: gives back the attempts that it began, and keeps
-- it from beginning any if it is still on its way. The pool remembers the last such takes until it is inactive.
local tokens = { args() }

if pool.joined > 0 then setFlag('revoked', tokens[1] .. string.sub(pool.flags.revoked or '', 1, 15 * #tokens[1])) end
pool.takerUntil = 0
for _, token in ipairs(tokens) do
  local id, name = leaseOf(token)
  local job = id and loadJob(id)
  if job and job.call then
    orphan(id)
  elseif id then
    release(token, id, name)
    if job and not job.outcome then handBack(job, 0) end
  end
end
notifyWorkers()
return {}
