//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/migrate"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// These are in the fixture of 24c4408: the pool of the function "work", and its jobs in three states.
const (
	workPool   = "1ad969ccb30afe2f"
	workKeys   = "fnfleet:{default." + workPool + "}:"
	workTasks  = "asynq:{default." + workPool + "}:"
	runningJob = workPool + "-ae558f7974c660180200"
	runningAs  = "b16df9b73d660f04a45f"
	queuedJob  = workPool + "-65a2ef50975604bf11d2"
	boundJob   = workPool + "-d6799fa2bac7dfb070d0"
)

// oldRedis returns what 24c4408 stored, as if it had stopped ten seconds ago. Keys that were about to expire are left out.
func oldRedis(tb testing.TB) string {
	tb.Helper()
	var f fixture
	testkit.Check(tb, json.Unmarshal(testkit.Must(os.ReadFile(fixtures+"/24c4408/fleet.json")), &f))
	stored := shift(string(testkit.Must(os.ReadFile(fixtures+"/24c4408/redis.txt"))), f.Recorded, time.Since(f.Recorded)-10*time.Second)
	for _, brief := range regexp.MustCompile(`(?m)^PEXPIRE (\S+) \d{1,5}$`).FindAllStringSubmatch(stored, -1) {
		stored = regexp.MustCompile(`(?m)^\w+ `+regexp.QuoteMeta(brief[1])+` .*\n`).ReplaceAllString(stored, "")
	}
	return stored
}

// migration takes small steps, so that the fixture needs many.
func migration(rdb redis.UniversalClient) migrate.Config {
	return migrate.Config{Fleet: "default", Store: store.New(rdb, store.Config{Fleet: "default"}), Step: 4, Log: slog.New(slog.DiscardHandler)}
}

// addOldJobs queues n jobs for "work" as 24c4408 did, and returns their tasks' ids. Their queue's order is not that of their creation.
func addOldJobs(tb testing.TB, rdb redis.UniversalClient, n int) (tasks []string) {
	tb.Helper()
	ctx, pipe := tb.Context(), rdb.Pipeline()
	record := testkit.Must(rdb.HGetAll(ctx, workKeys+"job:"+queuedJob).Result())
	ticket := testkit.Must(rdb.HGetAll(ctx, workTasks+"t:"+queuedJob+".1").Result())
	input, created := testkit.Must(rdb.Get(ctx, workKeys+"in:"+queuedJob).Result()), integer(record["created"])
	for i := range n {
		task := store.NewToken()
		id, job := workPool+"-"+task, maps.Clone(record)
		tasks, job["id"], job["created"] = append(tasks, task), id, fmt.Sprint(created-int64(i))
		pipe.HSet(ctx, workKeys+"job:"+id, job)
		pipe.Set(ctx, workKeys+"in:"+id, input, 0)
		pipe.HSet(ctx, workTasks+"t:"+id+".1", ticket)
		pipe.LPush(ctx, workTasks+"pending", id+".1")
		pipe.Do(ctx, "ZADD", workKeys+"jobs:queued", job["created"], id)
		pipe.Do(ctx, "ZADD", workKeys+"timers", job["deadline"], "j"+id)
		if i%1000 == 0 || i == n-1 {
			testkit.Must(pipe.Exec(ctx))
		}
	}
	return tasks
}

func integer(text string) int64 { return testkit.Must(strconv.ParseInt(text, 10, 64)) }

var (
	longNumber = regexp.MustCompile(`\b\d{10,}(\.\d+)?`)
	timeToLive = regexp.MustCompile(`(?m)^(PEXPIRE \S+) \d+$`)
	// oldKey matches a key of the fleet "default" that only the old formats, or a migration under way, have.
	oldKey = regexp.MustCompile(`\{default(\.\w{16})?\}:(jobs?:|timers|leases|changes|expiry|sync|migrating|(t|in|out|after):\w{16}-)`)
)

// migrated returns Redis's contents less the times that depend on when the migration ran.
func migrated(t *testing.T, rdb redis.UniversalClient, old string) []string {
	t.Helper()
	contents := longNumber.ReplaceAllStringFunc(timeToLive.ReplaceAllString(dump(t, rdb), "$1"), func(n string) string {
		if len(n) > 10 && strings.Contains(old, n) {
			return n
		}
		return "TIME"
	})
	return strings.Split(contents, "\n")
}

// checkMigrated checks the store's invariants on the keys themselves, and that there are as many jobs as before.
func checkMigrated(t *testing.T, rdb redis.UniversalClient, jobs int) {
	t.Helper()
	ctx, keys := t.Context(), testkit.Keys(rdb, "*")
	same := func(what string, got, want []string) {
		t.Helper()
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
	same("old keys", slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !oldKey.MatchString(key) }), nil)

	for _, entry := range testkit.Must(migration(rdb).Store.ActivePools(ctx)) {
		own, tasks := "fnfleet:{default."+entry.ID+"}:", "asynq:{default."+entry.ID+"}:"
		members := func(key string) []string { return rdb.ZRange(ctx, key, 0, -1).Val() }
		want, bytes, load := map[string][]string{}, map[string]int64{}, map[string]int64{}
		note := func(set, member string) { want[set] = append(want[set], member) }
		for _, key := range keys {
			id, isTask := strings.CutPrefix(key, tasks+"t:")
			if !isTask {
				continue
			}
			jobs--
			job := rdb.HGetAll(ctx, key).Val()
			note(job["state"], id)
			note("index:"+cmp.Or(job["outcome"], map[string]string{"": "open", "1": "sync"}[job["sync"]]), id)
			bytes[job["outcome"]] += integer(job["size"]) + 1024
			if job["outcome"] == "" {
				note("due", "j"+id)
			}
			if job["state"] == "active" {
				note("holders", id+" "+job["pod"])
				load[job["pod"]]++
			}
			if needsInput := job["outcome"] == "" || job["inputSize"] != ""; needsInput != (rdb.Do(ctx, "PTTL", own+"in:"+id).Val() == int64(-1)) {
				t.Fatalf("the input of %v is missing, left over or about to expire", job)
			}
		}
		for _, set := range []string{"index:open", "index:sync", "index:succeeded", "index:failed", "index:cancelled", "due"} {
			same(set, members(own+set), want[set])
		}
		for _, state := range []string{"scheduled", "completed", "archived"} {
			same(state, members(tasks+state), want[state])
		}
		for _, state := range []string{"pending", "active"} {
			same(state, rdb.LRange(ctx, tasks+state, 0, -1).Val(), want[state])
		}
		same("leases", members(tasks+"lease"), want["active"])
		same("holders", rdb.HVals(ctx, own+"holders").Val(), want["holders"])
		usage := fmt.Sprint(len(want["pending"])+len(want["scheduled"]), bytes[""], bytes["succeeded"]+bytes["cancelled"], bytes["failed"])
		if got := rdb.HGet(ctx, own+"state", "usage").Val(); !strings.HasPrefix(got, usage+" ") {
			t.Fatalf("the usage of %s is %s, want %s", entry.Function, got, usage)
		}
		for _, name := range rdb.SMembers(ctx, own+"pods").Val() {
			if got := integer(rdb.HGet(ctx, own+"pod:"+name, "load").Val()); got != load[name] {
				t.Fatalf("pod %s has the load %d, and %d calls", name, got, load[name])
			}
		}
		if !rdb.SIsMember(ctx, "fnfleet:{default}:poolsOf:"+entry.Function, entry.ID).Val() {
			t.Fatalf("%s lacks its pool", entry.Function)
		}
	}
	if jobs != 0 {
		t.Fatalf("%d jobs are lost", jobs)
	}
	if status := testkit.Must(migrate.Check(ctx, rdb, "default")); status != migrate.Current {
		t.Fatalf("the status is %d", status)
	}
}

func countOldJobs(old string) int {
	return len(regexp.MustCompile(`(?m)^HSET fnfleet:\{default\.\w+\}:job:`).FindAllString(old, -1))
}

// lifeline is a client's hook that lets only so many more commands through, as if its process were then killed.
type lifeline struct{ left atomic.Int64 }

var errKilled = errors.New("killed")

func (*lifeline) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *lifeline) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if l.left.Add(-1) < 0 {
			return errKilled
		}
		return next(context.WithoutCancel(ctx), cmd)
	}
}

func (l *lifeline) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if l.left.Add(-1) >= 0 {
			return next(context.WithoutCancel(ctx), cmds)
		}
		for _, cmd := range cmds {
			cmd.SetErr(errKilled)
		}
		return errKilled
	}
}

func TestMigrationKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	ctx, url, old := t.Context(), testkit.RealRedis(t), oldRedis(t)
	rdb, doomed, life := testkit.Connect(t, url), testkit.Connect(t, url), &lifeline{}
	doomed.AddHook(life)
	restore(t, rdb, old)
	testkit.Check(t, migrate.Run(ctx, migration(rdb)))
	checkMigrated(t, rdb, countOldJobs(old))
	want := migrated(t, rdb, old)

	for commands, killed := int64(0), true; killed; commands++ {
		testkit.Flush(rdb)
		restore(t, rdb, old)
		life.left.Store(commands)
		err := migrate.Run(ctx, migration(doomed))
		if killed = err != nil; killed && !errors.Is(err, errKilled) || !killed && commands < 50 {
			t.Fatalf("after %d commands: got %v", commands, err)
		}
		testkit.Check(t, migrate.Run(ctx, migration(rdb)))
		if diff := gocmp.Diff(want, migrated(t, rdb, old)); diff != "" {
			t.Fatalf("killed after %d commands (-undisturbed +resumed):\n%s", commands, diff)
		}
	}
}

func TestMigrationsAtOnceOnEachKindOfRedis(t *testing.T) {
	t.Parallel()
	deployed := func(o rediskit.Options) func(*testing.T) (admin, fleet redis.UniversalClient) {
		return func(t *testing.T) (admin, fleet redis.UniversalClient) {
			t.Helper()
			d := rediskit.Start(t, o)
			fleet = testkit.Must(d.Config().Connect(t.Context()))
			t.Cleanup(func() { _ = fleet.Close() })
			return d.Admin, fleet
		}
	}
	for kind, start := range map[string]func(*testing.T) (admin, fleet redis.UniversalClient){
		"full":     deployed(rediskit.Options{Kind: redisconn.Single}),
		"sentinel": deployed(rediskit.Options{Kind: redisconn.Sentinel, Replicas: 1}),
		"cluster":  deployed(rediskit.Options{Kind: redisconn.Cluster}),
		"embedded": func(t *testing.T) (admin, fleet redis.UniversalClient) {
			t.Helper()
			rdb := testkit.EmbeddedRedis(t)
			return rdb, rdb
		},
	} {
		t.Run(kind, func(t *testing.T) {
			admin, rdb := start(t)
			ctx, old, cfg := t.Context(), oldRedis(t), migration(rdb)
			restore(t, admin, old)
			added := addOldJobs(t, admin, 50)
			switch kind {
			case "full":
				testkit.Check(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())
			case "sentinel":
				cfg.Replicas = 1
			}
			var roles sync.WaitGroup
			for range 3 {
				roles.Go(func() {
					if err := migrate.Run(ctx, cfg); err != nil {
						t.Error(err)
					}
				})
			}
			roles.Wait()
			checkMigrated(t, admin, countOldJobs(old)+len(added))
			queue := admin.LRange(ctx, workTasks+"pending", 0, -1).Val()
			if slices.Reverse(queue); workPool+"-"+queue[0] != queuedJob || !slices.Equal(queue[2:], added) {
				t.Errorf("the queue is %v, want two jobs and then %v", queue, added)
			}
		})
	}
}

func TestMigrationOfARunningJob(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		attempts, maxAttempts int
		want                  fnfleetv1.JobState
	}{
		"with attempts left": {1, 3, queued}, "at its last attempt": {3, 3, queued}, "that may run only once": {1, 1, failed},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, rdb := t.Context(), testkit.Connect(t, testkit.RealRedis(t))
			old, cfg := oldRedis(t), migration(rdb)
			restore(t, rdb, old)
			renewOldLease(t, rdb, time.Hour)
			testkit.Check(t, rdb.HSet(ctx, workKeys+"job:"+runningJob, "attempts", tc.attempts, "maxAttempts", tc.maxAttempts).Err())
			stops := rdb.Subscribe(ctx, "fnfleet:default:stop")
			defer func() { _ = stops.Close() }()
			testkit.Must(stops.Receive(ctx))

			cfg.Drain = time.Millisecond
			testkit.Check(t, migrate.Run(ctx, cfg))
			checkMigrated(t, rdb, countOldJobs(old))
			testkit.Must(cfg.Store.Recover(ctx, workPool))
			job := testkit.Must(cfg.Store.Get(ctx, runningJob, store.Summary, ""))
			if job.GetState() != tc.want || job.GetHistory()[0].GetError().GetReason() != "WorkerLost" || job.GetError().GetReason() == "Paused" {
				t.Errorf("got %v", job.Job)
			}
			for testkit.Receive(t, "the old worker is told to stop", stops.Channel()).Payload != runningAs {
				t.Log("another call was stopped")
			}
		})
	}
}

// renewOldLease acts as the old worker of the running job.
func renewOldLease(tb testing.TB, rdb redis.UniversalClient, by time.Duration) {
	tb.Helper()
	testkit.Check(tb, rdb.Do(tb.Context(), "ZADD", workKeys+"timers", time.Now().Add(by).UnixMicro(), "l"+runningAs).Err())
}

func TestAMigratedJobOutlivesItsResultWhileItsKeyIsBound(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testkit.Connect(t, testkit.RealRedis(t))
	cfg := migration(rdb)
	restore(t, rdb, oldRedis(t))
	testkit.Check(t, migrate.Run(ctx, cfg))
	testkit.Check(t, cfg.Store.Retain(ctx, testkit.Must(cfg.Store.Pools(ctx, "work")), store.Retention{MaxBytes: 1 << 30}))
	if job := testkit.Must(cfg.Store.Get(ctx, boundJob, store.Summary, "")); job.GetState() != succeeded || !job.GetOutputExpired() {
		t.Errorf("got %v", job.Job)
	}
	if _, err := cfg.Store.Get(ctx, workPool+"-16e89059ee8d98585386", store.Summary, ""); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a job with no key: got %v", err)
	}
}

func TestACallerOfAnOldDispatcherGetsItsOutcome(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testkit.Connect(t, testkit.RealRedis(t))
	cfg := migration(rdb)
	restore(t, rdb, oldRedis(t))
	testkit.Check(t, rdb.HSet(ctx, workKeys+"job:"+queuedJob, "inboxes", " old").Err())
	inbox := rdb.Subscribe(ctx, "fnfleet:default:inbox:old")
	defer func() { _ = inbox.Close() }()
	testkit.Must(inbox.Receive(ctx))
	testkit.Check(t, migrate.Run(ctx, cfg))
	var watching sync.WaitGroup
	watching.Go(func() { migrate.Watch(ctx, cfg) })
	t.Cleanup(watching.Wait)

	testkit.Must(cfg.Store.Cancel(ctx, queuedJob, "enough"))
	view := testkit.Receive(t, "the job's end", inbox.Channel()).Payload
	for _, field := range []string{"id<old>" + queuedJob, "<old>state<old>cancelled", "<old>key<old>d118e7f6", "<old>message<old>enough"} {
		if !strings.Contains(view, field) || strings.Count(view, "<old>state<old>") != 1 {
			t.Errorf("%q lacks %q, or has two states", view, field)
		}
	}
	testkit.Eventually(t, "nothing more is relayed", func() bool { return len(testkit.Keys(rdb, "*oldWaiters")) == 0 })
}

func TestRolesReportAMigration(t *testing.T) {
	c := newCluster(t)
	restore(t, c.redis, oldRedis(t))
	renewOldLease(t, c.redis, time.Hour)
	c.mentions(c.cli("", "doctor").stdout, "a migration is due")
	c.equal("the old index after doctor", c.redis.Type(c.ctx, "fnfleet:{default}:pools").Val(), "hash")

	address := testkit.FreeAddress(t)
	probe := func(path string) string {
		resp, err := http.DefaultClient.Do(testkit.Must(http.NewRequestWithContext(c.ctx, http.MethodGet, "http://"+address+path, nil)))
		testkit.Check(t, err)
		defer func() { _ = resp.Body.Close() }()
		return fmt.Sprintf("%d %s", resp.StatusCode, testkit.Must(io.ReadAll(resp.Body)))
	}
	dispatcher := launch(t, append(c.env, "FNFLEET_HTTP="+address), "dispatcher")
	testkit.Eventually(t, "the log has progress", func() bool { return strings.Contains(dispatcher.log(), "1 calls are running") })
	c.mentions(probe("/readyz"), "503 migrating the store")
	c.mentions(probe("/healthz"), "200 ok")
	c.equal("the pause for old workers", c.redis.HGet(c.ctx, workKeys+"pool", "paused").Val(), "1")
	renewOldLease(t, c.redis, -time.Second)
	dispatcher.awaitReady(t)
	testkit.Eventually(t, "the dispatcher answers", func() bool { return strings.HasPrefix(probe("/readyz"), "200") })

	// An old backup is restored under the running role.
	backup, reset := oldRedis(t), c.redis.TxPipeline()
	reset.FlushAll(c.ctx)
	restoreWith(t, reset, backup)
	testkit.Eventually(t, "the backup is migrated", func() bool {
		return testkit.Must(migrate.Check(c.ctx, c.redis, "default")) == migrate.Current
	})
	checkMigrated(t, c.redis, countOldJobs(backup))

	testkit.Check(t, c.redis.Set(c.ctx, "fnfleet:{default}:pools", "4", 0).Err())
	worker := launch(t, c.env, "worker")
	testkit.Eventually(t, "a worker refuses a newer format", worker.Exited)
	c.mentions(worker.log(), `store format "4"`, "upgrade fnfleet")
}
