-- Moves a parent on, if it still has token. Answers ok if it does. What the other arguments are depends on action:
--   begin     next token, step, width, pool, content type, steps, input and its blob. The last two are empty if the parent has them already
--   launched  how many of the step's children have been submitted, and 1 if the next was refused
--   gather    an element's index and its output, for each of some. Also answers complete, tooLarge and blocked
local list = { args() }
local id, token, action = list[1], list[2], list[3]
-- How long the caller has for its next move, and how soon a child that was refused is offered again.
local NEXT_MOVE, BLOCKED_PAUSE = 5000000, 1000000
-- What an output takes beside its bytes.
local OUTPUT_BYTES = 64

local job, key = loadJob(id), stepsKey(id)
-- A parent that has failed still gathers, so that a retry does not run those elements again.
if not job or job.token ~= token or job.state ~= 'active' and not (action == 'gather' and (job.inputSize or not job.outcome)) then return {} end

local function setBytes(bytes)
  charge(job, -1)
  set(job, 'stepBytes', text(bytes))
  charge(job, 1)
end

if action == 'begin' then
  local nextToken, step, width, stepPool, contentType, steps, input, blob = unpack(list, 4)
  if step ~= (job.step or '0') then
    call('DEL', key)
    call('HSET', key, 'input', input)
    dropBlob(job, 'stepBlob')
    set(job, 'stepBlob', blob)
    set(job, 'done', nil)
    set(job, 'gathered', nil)
    setBytes(#input + #stepPool + #steps)
  end
  call('HSET', key, 'pool', stepPool)
  for name, value in pairs({ token = nextToken, step = step, width = width, contentType = contentType, steps = steps, launched = '0' }) do
    set(job, name, value)
  end
  putInOutbox(id, now + NEXT_MOVE)
  noteChange(job)
  return { 'ok', true }
end

local function isComplete() return job.state == 'active' and (job.done or '0') == job.width end

if action == 'launched' then
  local launched, blocked = math.max(tonumber(job.launched), tonumber(list[4])), list[5] == '1'
  set(job, 'launched', text(launched))
  set(job, 'blocked', blocked and '1')
  if launched < tonumber(job.width) then
    putInOutbox(id, now + (blocked and BLOCKED_PAUSE or NEXT_MOVE))
  elseif not isComplete() then
    putInOutbox(id, job.started + job.timeout)
  end
  return { 'ok', true }
end

local done, bytes = 0, 0
for i = 4, #list, 2 do
  if call('HSETNX', key, list[i], list[i + 1]) == 1 then done, bytes = done + 1, bytes + #list[i + 1] end
end
set(job, 'done', text((job.done or 0) + done))
set(job, 'gathered', text((job.gathered or 0) + bytes))
setBytes((job.stepBytes or 0) + bytes + done * OUTPUT_BYTES)
if isComplete() then putInOutbox(id, now + NEXT_MOVE) end
noteChange(job)
-- Sealing adds less than OUTPUT_BYTES to each.
return { 'ok', true, 'complete', isComplete(), 'tooLarge', job.gathered - job.done * OUTPUT_BYTES > tonumber(job.maxOutput), 'blocked', job.blocked or false }
