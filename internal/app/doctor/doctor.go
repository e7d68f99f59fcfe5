// Package doctor holds the report of "fnfleet doctor", and its checks of Redis, the members and this machine. Package fleet runs them,
// and has the checks of backends and functions. No check changes anything that a fleet uses, and every finding that is not OK says
// what to fix.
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
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Result is how a check came out.
type Result string

// A fleet works despite a warning. A failure means that something it is set up to do will not work.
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
	// OnFinding is called with each finding at once, because a later check may wait for a timeout.
	OnFinding func(Finding) `json:"-"`

	failedFunctions []string
}

// Add records a finding.
func (r *Report) Add(area string, result Result, format string, args ...any) {
	f := Finding{Area: area, Result: result, Message: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	r.OnFinding(f)
}

// Fail records an error as a failure.
func (r *Report) Fail(area string, err error) { r.Add(area, Failure, "%v", err) }

// Record records a check: a failure if it has an error, and otherwise the message as OK. It reports whether the check passed.
func (r *Report) Record(area string, err error, format string, args ...any) (ok bool) {
	if err != nil {
		r.Fail(area, err)
	} else {
		r.Add(area, OK, format, args...)
	}
	return err == nil
}

// FailOnce records a failure, unless another check has found the very same.
func (r *Report) FailOnce(area, message string) {
	if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Result == Failure && f.Message == message }) {
		r.Add(area, Failure, "%s", message)
	}
}

// FailFunction records why a function cannot run, unless another check has already found that it cannot.
func (r *Report) FailFunction(area, function, why string) {
	if !slices.Contains(r.failedFunctions, function) {
		r.failedFunctions = append(r.failedFunctions, function)
		r.Add(area, Failure, "%s: %s", function, why)
	}
}

// Count returns how many findings have a result.
func (r *Report) Count(result Result) int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Result != result }))
}

// slowRoundTrip is the round-trip time above which Redis accounts for most of a warm call.
const slowRoundTrip = 2 * time.Millisecond

// probeScript does what the fleet's scripts do, on keys of its own.
var probeScript = redis.NewScript(`
redis.call('TIME')
for _, key in ipairs(KEYS) do
  redis.call('SET', key, '', 'PX', 1000)
  redis.call('DEL', key)
end
return redis.call('PUBLISH', 'fnfleet:probe', '')`)

// CheckRedis checks a Redis that has answered: its version, its latency, its settings and its user's rights.
func (r *Report) CheckRedis(ctx context.Context, cfg *redisconn.Config, rdb redis.UniversalClient) {
	server := rdb.InfoMap(ctx, "server")
	version := cmp.Or(server.Item("Server", "valkey_version"), server.Item("Server", "redis_version"), "unknown")
	latency := roundTrip(ctx, rdb)
	r.Add("redis", OK, "%s answers in %s, and has the version %s", strings.Join(cfg.Addrs, ","), latency.Round(10*time.Microsecond), version)
	if major, err := strconv.Atoi(strings.Split(version, ".")[0]); err == nil && major < 7 {
		r.Add("redis", Failure, "the fleet needs Redis 7 or later; upgrade it")
	}
	if latency > slowRoundTrip {
		r.Add("redis", Warning, "each call makes three round trips to Redis; run the roles nearer to it, or give it more CPU")
	}
	for _, risk := range redisconn.Risks(ctx, rdb) {
		r.Add("redis", Warning, "%s", risk)
	}
	faults := cfg.NewMonitor(rdb).Check(ctx).Faults
	for _, fault := range faults {
		r.Add("redis", Failure, "%s", fault)
	}
	if len(faults) == 0 {
		r.Record("permissions", checkRights(ctx, rdb), "Redis's user may run scripts, write, publish and subscribe")
	}
}

// roundTrip returns the median time of a few round trips to Redis.
func roundTrip(ctx context.Context, rdb redis.UniversalClient) time.Duration {
	samples := make([]time.Duration, 9)
	for i := range samples {
		began := time.Now()
		_ = rdb.Exists(ctx, "fnfleet:{probe}") // the next check reports a failure
		samples[i] = time.Since(began)
	}
	slices.Sort(samples)
	return samples[len(samples)/2]
}

func checkRights(ctx context.Context, rdb redis.UniversalClient) error {
	if err := probeScript.Run(ctx, rdb, []string{"fnfleet:{probe}", "asynq:{probe}"}).Err(); err != nil {
		return problem.Errorf(problem.Unknown, "cannot run a script that writes and publishes in Redis: %w", err).
			WithFix("%s", redisconn.NeedsRules)
	}
	listener, err := notify.Listen(ctx, rdb, notify.Handlers{"fnfleet:probe": func(string) {}}, func() {})
	if err == nil {
		listener.Close()
	}
	return err
}

// withoutRole says what goes undone in a fleet that lacks a role.
var withoutRole = map[string]string{
	member.Dispatcher: "nothing accepts jobs",
	member.Worker:     "jobs only wait",
	member.Scheduler:  "nothing collects pods and results, or builds source",
}

// CheckMembers checks that a running fleet has every role, with one backend and one version. No member at all is only a warning.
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
	if len(roles) >= len(withoutRole) {
		r.Add("fleet", OK, "the fleet %s has dispatchers: %d, workers: %d, schedulers: %d",
			fleet, roles[member.Dispatcher], roles[member.Worker], roles[member.Scheduler])
	}
	for _, role := range slices.Sorted(maps.Keys(withoutRole)) {
		if roles[role] == 0 {
			r.Add("fleet", Failure, "no %s runs, so %s; start one with fnfleet %[1]s", role, withoutRole[role])
		}
	}
	if len(backends) > 1 {
		r.Add("fleet", Failure, "its processes have the backends %s; give all the same --backend", joined(backends))
	}
	if len(versions) > 1 {
		r.Add("fleet", Warning, "its processes have the versions %s; finish the upgrade", joined(versions))
	}
}

// CheckKeys checks that keys, which is nil without --seal-keys, has the key that each dispatcher seals with.
func (r *Report) CheckKeys(keys *seal.Keyring, members []*fnfleetv1.Member) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *fnfleetv1.Member) bool { return m.GetSealKey() == "" })
	if len(members) == 0 {
		return
	}
	if keys == nil {
		r.Add("settings", Warning, "the dispatchers have --seal-keys and these settings have none; give every dispatcher and worker the same")
		return
	}
	for _, m := range members {
		if _, err := keys.Find(m.GetSealKey()); err != nil {
			r.Add("settings", Failure, "the jobs of the dispatcher %s %v", m.GetName(), err)
			return
		}
	}
	r.Add("settings", OK, "--seal-keys has each key that the dispatchers seal with")
}

func joined(set map[string]bool) string { return strings.Join(slices.Sorted(maps.Keys(set)), " and ") }

// Writable fails unless this user may write to a folder, or create it. It creates nothing, because the roles may run as another user.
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
			return problem.Errorf(problem.Unknown, "user %d cannot write to %s: %w", os.Getuid(), dir, err).
				WithFix("give it the folder, or name another with %s", flag)
		}
		return nil
	}
}

// CheckSecret warns if every user of the machine can read the file at path, which holds a secret.
func (r *Report) CheckSecret(flag, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		r.Add("permissions", Warning, "every user of this machine can read %s, of %s; run chmod o-r on it", path, flag)
	}
}

// Agent fails unless command starts fnfleet's agent. Started with no arguments, the agent exits with a message that has its name.
func Agent(ctx context.Context, command []string) error {
	said, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput() //nolint:gosec // the operator names it
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return problem.Errorf(problem.Unknown, "the agent does not start: %w", err).WithFix("correct --agent")
	}
	if !bytes.Contains(said, []byte("fnfleet-agent:")) {
		return problem.Errorf(problem.Unknown, "%s is not fnfleet's agent", command[0]).WithFix("correct --agent")
	}
	return nil
}
