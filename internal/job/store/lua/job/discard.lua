-- Deletes the output, and any uncut log, of jobs that have ended.
local freed = 0
for _, id in ipairs({ args() }) do
  local size = call('HSTRLEN', resultKey(id), 'output') + call('HSTRLEN', resultKey(id), 'wholeLog')
  if size > 0 then
    call('HDEL', resultKey(id), 'output', 'wholeLog')
    call('HINCRBY', jobKey(id), 'size', text(-size))
    freed = freed + size
  end
end
addBytes(-freed)
return {}
