-- Deletes the output, and any uncut log, of jobs that have ended.
for _, id in ipairs({ args() }) do
  local v = call('HMGET', tasks.key(id), 'outcome', 'size', 'ran', 'outBlob')
  local job = { key = tasks.key(id), outcome = v[1], size = v[2], outBlob = v[4] }
  if job.outcome and job.size ~= '0' then
    dropBlob(job, 'outBlob')
    local kept = NONE
    if v[3] == 'output' then
      deleteLater(resultKey(id))
    else
      call('HDEL', resultKey(id), 'output', 'wholeLog')
      kept = call('HMGET', resultKey(id), 'log', 'results')
    end
    charge(job, -1)
    set(job, 'size', text(#(kept[1] or '') + #(kept[2] or '')))
    charge(job, 1)
    notifyWorkers()
  end
end
return {}
