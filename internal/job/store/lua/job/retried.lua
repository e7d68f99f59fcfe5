-- Records the job that retries a failed one, whose input is then of no further use.
local id, successor = args()

local job = loadJob(id)
local size = job and call('HGET', job.key, 'inputSize')
if size then
  call('DEL', inputKey(id))
  call('HDEL', job.key, 'inputSize')
  call('HSET', job.key, 'retriedAs', successor, 'size', text(job.size - size))
  addBytes(-size)
end
return {}
