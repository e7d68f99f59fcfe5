-- Deletes the output of jobs that have ended.
for _, id in ipairs({ args() }) do
  local job = loadJob(id)
  if job and hasEnded(job) and not job.discarded then
    local size = tonumber(job.outputSize or 0)
    redis.call('HDEL', resultKey(id), 'output')
    addBytes(-size)
    save(jobKey(id), job, { discarded = '1', size = tonumber(job.size) - size })
  end
end
return ''
