-- Has the pool record changes of its jobs until a time.
local time = args()

if pool.joined > 0 and tonumber(time) > pool.watchedUntil then call('HSET', KEYS[1], 'watchedUntil', time) end
return {}
