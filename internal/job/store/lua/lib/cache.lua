-- The result cache, and flights: while a job is unfinished, identical ones follow it. A follower is scheduled,
-- and its only timer is its deadline.

local cached, cachedBytes, flights = prefix .. 'cached', prefix .. 'cachedBytes', prefix .. 'flights'

-- These bound how long one script holds Redis.
local MAX_FOLLOWERS, MAX_COPIED, MAX_EVICTED = 1000, 67108864, 1000
-- Roughly what an entry takes besides its result.
local ENTRY_BYTES = 512

local function cacheKey(digest) return prefix .. 'cache:' .. digest end
local function followersKey(id) return prefix .. 'after:' .. id end

-- Gives the size of a cached result and that of its output, or false.
local function recall(digest) return unpack(call('HMGET', cacheKey(digest), 'size', 'outputSize')) end

-- Caches a job's result, in place of those that expire first. Every key here expires by itself.
local function remember(id, digest, size, outputSize, ttl, most)
  local cost, total = size + ENTRY_BYTES, tonumber(call('HGET', cachedBytes, 'total') or 0)
  if cost > most then return end
  local function forget(victim)
    local freed = call('HGET', cachedBytes, victim)
    if freed then total = call('HINCRBY', cachedBytes, 'total', text(-freed)) end
    call('HDEL', cachedBytes, victim)
    call('ZREM', cached, victim)
    call('DEL', cacheKey(victim))
  end
  forget(digest)
  for _ = 1, MAX_EVICTED do
    local first = call('ZRANGE', cached, '0', '0', 'WITHSCORES')
    if not first[1] or (total + cost <= most and tonumber(first[2]) > now) then break end
    forget(first[1])
  end
  if total + cost > most then return end

  local key = cacheKey(digest)
  call('COPY', resultKey(id), key)
  call('HSET', key, 'size', text(size), 'outputSize', outputSize)
  call('PEXPIRE', key, text(math.ceil(ttl / 1000)))
  call('ZADD', cached, text(now + ttl), digest)
  call('HSET', cachedBytes, digest, text(cost), 'total', text(total + cost))
  local last = text(math.ceil((call('ZRANGE', cached, '-1', '-1', 'WITHSCORES')[2] - now) / 1000))
  call('PEXPIRE', cached, last)
  call('PEXPIRE', cachedBytes, last)
end

-- Enters a job as the leader of its flight. The caller writes the flight into its record.
local function lead(id, flight) call('HSET', flights, flight, id) end

-- Whether a job would wait no longer behind a leader than in its own lane.
local function isNoSlower(leader, job)
  return leader.state == 'active' or laneOf(leader) == laneOf(job) or not limits and dueJobs() <= pool.max * pool.slots
end

-- Has a new job follow an identical one if it can, and otherwise lead. Says whether it follows.
local function follow(job, flight)
  local id, leader = job.id, call('HGET', flights, flight)
  leader = leader and loadJob(leader)
  if not leader or leader.outcome or not isNoSlower(leader, job) or call('LLEN', followersKey(leader.id)) >= MAX_FOLLOWERS then
    lead(id, flight)
    return false
  end
  call('RPUSH', followersKey(leader.id), id)
  return true
end

-- Gives the followers of a job that has ended its outcome. One that says nothing of their input, such as a
-- cancellation, is not theirs: the first of them then runs, and the rest follow that.
finishFollowers = function(leader, size)
  if call('HGET', flights, leader.flight) == leader.id then call('HDEL', flights, leader.flight) end
  local followers = call('LRANGE', followersKey(leader.id), '0', '-1')
  call('DEL', followersKey(leader.id))
  -- A synchronous job gives up where others wait.
  local shared = leader.ran or not (leader.sync or leader.reason == 'Cancelled' or leader.reason == 'DeadlineExceeded')
  if leader.token and leader.runs ~= pool.runs then shared = false end -- they have moved to another revision since it began
  if leader.outBlob then shared = false end -- the ledger knows only the leader as its user

  local copied, nextLeader = 0, nil
  for _, id in ipairs(followers) do
    local job = loadJob(id)
    if job and not job.outcome then
      if shared and copied < MAX_COPIED then
        copied = copied + size
        call('COPY', resultKey(leader.id), resultKey(id))
        set(job, 'cached', '1')
        for _, name in ipairs({ 'outputSize', 'ran', 'reason', 'message', 'exitCode', 'signal', 'timedOut', 'revision' }) do set(job, name, leader[name]) end
        finalize(job, leader.outcome, size)
      elseif nextLeader then
        call('RPUSH', followersKey(nextLeader), id)
      else
        nextLeader = id
        lead(id, leader.flight)
        set(job, 'flight', leader.flight)
        leaveState(job)
        enqueue(job)
      end
    end
  end
end
