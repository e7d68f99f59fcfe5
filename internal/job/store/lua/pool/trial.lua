-- Answers how the canary of a number does, if the pool runs it. Unless base is empty, it first sets the line that its failures must stay under.
local number, base, slope = args()

if not pool.flags.trial or pool.number ~= number then return {} end
local ended, failures, badStarts = revisions.trial()
if base ~= '' then
  local wasHalted = revisions.isHalted()
  revisions.saveTrial(ended, failures, badStarts, tonumber(base), tonumber(slope))
  if wasHalted then notifyWorkers() end
end
local reason, message = startError()
return { 'calls', ended, 'failures', failures, 'badStarts', badStarts, 'reason', reason, 'message', message }
