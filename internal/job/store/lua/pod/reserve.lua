-- Reserves a pod's name, if the pool is under its maximum and has the need: demand, warm, first or adopt.
-- Answers verdict: reserved, unneeded, known or closed. With onlyAsk it answers needed in place of reserving.
local name, claimant, need, revision, ttl, onlyAsk, runs = args()

local function verdict(word) return { 'verdict', word } end

local holder = call('HGET', podKey(name), 'claimant')
if holder then return verdict(holder == claimant and 'reserved' or 'known') end
if not isOpen(revision) then return verdict('closed') end
if runs ~= (pool.runs or '') then return verdict('unneeded') end -- the caller would start the wrong spec
if not canAddPod() or (need ~= 'adopt' and now < pool.retryAt) then return verdict('unneeded') end
if need == 'demand' and not needsPod() then return verdict('unneeded') end
if need == 'warm' or need == 'first' then
  local live = 0
  for _, pod in ipairs(loadPods()) do
    if pod.state ~= 'draining' then live = live + 1 end
  end
  if live >= (need == 'first' and 1 or numbers('min')) then return verdict('unneeded') end
end
if onlyAsk == '1' then return verdict('needed') end

call('DEL', prefix .. 'wantsPod')
setFlag('blockedUntil', nil)
call('HSET', podKey(name), 'v', FORMAT, 'name', name, 'claimant', claimant, 'state', 'starting', 'load', 0, 'calls', 0, 'created', now)
call('SADD', podNames, name)
call('ZADD', timers, now + tonumber(ttl), 'p' .. name)
wakeAt(now + ttl)
if isBursting() then notifyWorkers() end
return verdict('reserved')
