package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// slowTrip is the round trip from which Redis is most of a warm call's time.
const slowTrip = 2 * time.Millisecond

// probeScript does what the fleet's scripts do, on keys of its own.
var probeScript = redis.NewScript(`
redis.call('TIME')
for _, key in ipairs(KEYS) do
  redis.call('SET', key, '', 'PX', 1000)
  redis.call('DEL', key)
end
return redis.call('PUBLISH', 'fnfleet:probe', '')`)

// CheckRedis checks one that has answered: its version, its distance, its settings and its user's rights.
func (r *Report) CheckRedis(ctx context.Context, cfg *redisconn.Config, rdb redis.UniversalClient) {
	server := rdb.InfoMap(ctx, "server")
	version := cmp.Or(server.Item("Server", "valkey_version"), server.Item("Server", "redis_version"), "unknown")
	trip := roundTrip(ctx, rdb)
	r.Add("redis", OK, "%s answers in %s, and has the version %s", strings.Join(cfg.Addrs, ","), trip.Round(10*time.Microsecond), version)
	if major, err := strconv.Atoi(strings.Split(version, ".")[0]); err == nil && major < 7 {
		r.Add("redis", Failure, "the fleet needs Redis 7 or later; upgrade it")
	}
	if trip > slowTrip {
		r.Add("redis", Warning, "each call makes three trips to Redis; run the roles nearer to it, or give it more CPU")
	}
	for _, risk := range redisconn.Risks(ctx, rdb) {
		r.Add("redis", Warning, "%s", risk)
	}
	faults := cfg.NewMonitor(rdb).Check(ctx).Faults
	for _, fault := range faults {
		r.Add("redis", Failure, "%s", fault)
	}
	if len(faults) == 0 {
		r.Judge("permissions", checkRights(ctx, rdb), "Redis's user may run scripts, write, publish and subscribe")
	}
}

// roundTrip returns the median of a few.
func roundTrip(ctx context.Context, rdb redis.UniversalClient) time.Duration {
	trips := make([]time.Duration, 9)
	for i := range trips {
		began := time.Now()
		_ = rdb.Exists(ctx, "fnfleet:{probe}") // the next check reports a failure
		trips[i] = time.Since(began)
	}
	slices.Sort(trips)
	return trips[len(trips)/2]
}

func checkRights(ctx context.Context, rdb redis.UniversalClient) error {
	if err := probeScript.Run(ctx, rdb, []string{"fnfleet:{probe}", "asynq:{probe}"}).Err(); err != nil {
		return fmt.Errorf("cannot run a script that writes and publishes in Redis: %w; %s", err, redisconn.NeedsRules)
	}
	listener, err := notify.Listen(ctx, rdb, notify.Handlers{"fnfleet:probe": func(string) {}}, func() {})
	if err == nil {
		listener.Close()
	}
	return err
}
