-- Tells the pool what the function's other pools hold, as JSON that counts for ttl, and the function's pods.max as of a revision.
local others, ttl, max, revision, batch = args()
if pool.joined == 0 then return {} end

elsewhere = cjson.decode(others)
elsewhere.expires = text(now + ttl)
later('HSET', KEYS[1], 'elsewhere', cjson.encode(elsewhere))
if tonumber(revision) > pool.revision and tonumber(max) ~= pool.max then
  pool.max = tonumber(max)
  saveLimits()
end
yieldFailures(batch)
return {}
