-- Deletes the output, and any uncut log, of jobs that have ended.
for _, id in ipairs({ args() }) do
  local v = call('HMGET', tasks.key(id), 'outcome', 'size', 'expired')
  local job = { key = tasks.key(id), outcome = v[1], size = v[2], expired = v[3] }
  if job.outcome and job.size ~= '0' then
    local kept = call('HDEL', resultKey(id), 'output', 'wholeLog') > 0 and call('HMGET', resultKey(id), 'log', 'results')
    if kept then
      charge(job, -1)
      set(job, 'size', text(#(kept[1] or '') + #(kept[2] or '')))
      charge(job, 1)
      notifyWorkers()
    end
  end
end
return {}
