-- Applies retention settings to the jobs that the pool holds. Answers reopen if it is inactive, and must be collected anew.
if pool.joined == 0 then return {} end
setRetention((args()))
notifyWorkers()
return { 'reopen', pool.flags.shortening ~= nil and not isOpen(0) }
