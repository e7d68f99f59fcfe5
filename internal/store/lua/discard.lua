-- Deletes the output of jobs that have ended.
local freed = 0
for _, id in ipairs({ args() }) do
  local size = call('HSTRLEN', resultKey(id), 'output')
  if size > 0 then
    call('HDEL', resultKey(id), 'output')
    call('HINCRBY', jobKey(id), 'size', text(-size))
    freed = freed + size
  end
end
addBytes(-freed)
return {}
