-- Answers up to limit jobs whose entries in the outbox are due, and puts those off by the time that the caller has for them.
local limit, ttl = args()

for _, id in ipairs(call('ZRANGEBYSCORE', outbox, '-inf', nowText(), 'LIMIT', '0', limit)) do
  local job = loadJob(id)
  if job then
    later('ZADD', outbox, text(now + ttl), id)
    answers[#answers + 1] = describe(job, 'summary')
  else
    later('ZREM', outbox, id) -- one of asynq's tools has deleted it
  end
end
return {}
