-- The end of every script of a pool. The script itself is the function serve, which runs once for each call.
-- A call that fails answers error, and spares the others. If all fail so does the run, as the Redis client acts
-- on some errors, such as that of a master which has become a replica. The completions follow the answers,
-- and end with the function's name.

-- After an error in a plain pcall, the Lua of the embedded Redis cuts functions off from the variables that they share.
local function itself(fault) return fault end

local failures, failure = 0, nil
for _ = 1, calls do
  local ok, answer = xpcall(serve, itself)
  if not ok then
    failures, failure = failures + 1, type(answer) == 'table' and answer.err or tostring(answer)
    answer = { 'error', failure }
  end
  answers[#answers + 1] = answer
  at = at + width
end

if pool.flags.pipeline and (notifying or lanes and lanes.hasChanged()) then notifying = startParents() or lanes ~= nil end
savePods()
saveJobs()
saveUsage()
sendNotification()
saveLanes()
flushAll()
completions[#completions + 1] = completions[1] and pool.name
answers[#answers + 1] = completions
return failures == calls and { err = failure } or answers
