-- Records the job that retries a failed one, whose input is then of no further use.
local id, successor, correction = args()

local job = findJob(id)
if job and job.inputSize then
  deleteLater(inputKey(id))
  dropBlob(job, 'inBlob')
  charge(job, -1)
  if job.steps then dropSteps(job) end
  set(job, 'size', text(job.size - job.inputSize))
  set(job, 'retriedAs', successor)
  set(job, 'correction', correction)
  set(job, 'inputSize', nil)
  charge(job, 1)
end
return {}
