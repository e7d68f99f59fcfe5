// Package doctor holds the checks of "fnfleet doctor" that need no backend. Package fleet runs them, with those that do.
//
// A check changes nothing that a fleet uses, and a finding that is not OK says what to mend.
package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Result is how a check came out.
type Result string

// A fleet runs despite a warning. Something that it was set up to do fails as long as a check does.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Failure Result = "failure"
)

// Finding is the outcome of one check. Scripts depend on its JSON.
type Finding struct {
	// Area is one of settings, redis, fleet, backend, permissions, functions and registries.
	Area    string `json:"area"`
	Result  Result `json:"result"`
	Message string `json:"message"`
}

// Report gathers findings.
type Report struct {
	Findings []Finding `json:"findings"`
	// OnFinding is told of each as it is made, as some checks wait for a timeout.
	OnFinding func(Finding) `json:"-"`
}

// Add makes a finding.
func (r *Report) Add(area string, result Result, format string, args ...any) {
	f := Finding{Area: area, Result: result, Message: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	r.OnFinding(f)
}

// Judge makes a failure of an error, or else says what is well. It reports which.
func (r *Report) Judge(area string, err error, format string, args ...any) (ok bool) {
	if err != nil {
		r.Add(area, Failure, "%v", err)
	} else {
		r.Add(area, OK, format, args...)
	}
	return err == nil
}

// Count returns how many findings have a result.
func (r *Report) Count(result Result) int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Result != result }))
}

// Has reports whether a finding with a result begins with some text.
func (r *Report) Has(result Result, start string) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Result == result && strings.HasPrefix(f.Message, start) })
}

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

var without = map[string]string{
	member.Dispatcher: "nothing accepts jobs",
	member.Worker:     "jobs only wait",
	member.Scheduler:  "nothing collects pods and results, or builds source",
}

// CheckMembers checks that a fleet which runs has every role, and that its processes agree. One that has not been started is no fault.
func (r *Report) CheckMembers(fleet string, members []*fnfleetv1.Member) {
	if len(members) == 0 {
		r.Add("fleet", Warning, "no process of the fleet %s runs; start its roles, or correct --fleet and --redis", fleet)
		return
	}
	roles, versions, backends := map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, m := range members {
		versions[m.GetVersion()], backends[m.GetBackend()] = true, true
		for _, role := range m.GetRoles() {
			roles[role]++
		}
	}
	if len(roles) >= len(without) {
		r.Add("fleet", OK, "the fleet %s has dispatchers: %d, workers: %d, schedulers: %d", fleet, roles[member.Dispatcher], roles[member.Worker], roles[member.Scheduler])
	}
	for _, role := range slices.Sorted(maps.Keys(without)) {
		if roles[role] == 0 {
			r.Add("fleet", Failure, "no %s runs, so %s; start one with fnfleet %[1]s", role, without[role])
		}
	}
	if len(backends) > 1 {
		r.Add("fleet", Failure, "its processes have the backends %s; give all the same --backend", words(backends))
	}
	if len(versions) > 1 {
		r.Add("fleet", Warning, "its processes have the versions %s; finish the upgrade", words(versions))
	}
}

// CheckKeys checks that a ring has the key that each dispatcher seals with. It is nil if --seal-keys is not set.
func (r *Report) CheckKeys(ring *seal.Keyring, members []*fnfleetv1.Member) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *fnfleetv1.Member) bool { return m.GetSealKey() == "" })
	if len(members) == 0 {
		return
	}
	if ring == nil {
		r.Add("settings", Warning, "the dispatchers have --seal-keys and these settings have none; give every dispatcher and worker the same")
		return
	}
	for _, m := range members {
		if _, err := ring.Find(m.GetSealKey()); err != nil {
			r.Add("settings", Failure, "the jobs of the dispatcher %s %v", m.GetName(), err)
			return
		}
	}
	r.Add("settings", OK, "--seal-keys has each key that the dispatchers seal with")
}

func words(set map[string]bool) string { return strings.Join(slices.Sorted(maps.Keys(set)), " and ") }

// Writable fails unless this user may write to a folder, or make it. It makes nothing, as the roles may have another user.
func Writable(dir, flag string) error {
	for at := dir; ; at = filepath.Dir(at) {
		info, err := os.Stat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist) && at != filepath.Dir(at):
			continue
		case err == nil && !info.IsDir():
			err = unix.ENOTDIR
		case err == nil:
			err = unix.Access(at, unix.W_OK|unix.X_OK)
		}
		if err != nil {
			return fmt.Errorf("user %d cannot write to %s: %w; give it the folder, or name another with %s", os.Getuid(), dir, err, flag)
		}
		return nil
	}
}

// CheckSecret warns of a file that holds one, if every user of the machine can read it.
func (r *Report) CheckSecret(flag, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		r.Add("permissions", Warning, "every user of this machine can read %s, of %s; run chmod o-r on it", path, flag)
	}
}

// Agent fails unless a command starts an agent. Given nothing to serve, one says what it is.
func Agent(ctx context.Context, command []string) error {
	said, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput() //nolint:gosec // the operator names it
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return fmt.Errorf("the agent does not start: %w; correct --agent", err)
	}
	if !bytes.Contains(said, []byte("fnfleet-agent:")) {
		return fmt.Errorf("%s is not fnfleet's agent; correct --agent", command[0])
	}
	return nil
}
