package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// cachedFixture seals, and has a cache with room for three outputs of 1,000 bytes.
func cachedFixture(t *testing.T, rdb redis.UniversalClient) *fixture {
	t.Helper()
	f := fixtureOn(t, rdb, func(l *pool.Limits) { l.CacheTTL, l.CacheSize = later, 5000 })
	f.cfg.Keys = seal.Ephemeral()
	return f
}

func (f *fixture) about(digest string) func(*Submission) {
	return func(s *Submission) { s.Digest, s.Key = digest, testkit.Must(f.Keys().Current()) }
}

func synchronous(s *Submission) { s.Inbox = "inbox" }

// work runs the next job, and returns its id.
func (f *fixture) work(o Outcome) string {
	f.t.Helper()
	f.recover()
	attempt := f.take(f.Store)
	if testkit.Check(f.t, f.Unseal(attempt)); string(attempt.Input) != "input" {
		f.t.Errorf("the input is %q", attempt.Input)
	}
	f.finish(attempt, o)
	return attempt.JobID
}

func (f *fixture) cached(digest string) bool {
	_, found, err := f.Recall(f.ctx, f.submission(f.about(digest)))
	return testkit.Must(found, err)
}

func TestACachedResultEndsAJobAtOnce(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]func(testing.TB) redis.UniversalClient{"usual": testkit.AnyRedis, "embedded": func(tb testing.TB) redis.UniversalClient {
		tb.Helper()
		return testkit.EmbeddedRedis(tb)
	}} {
		f := cachedFixture(t, server(t))
		f.addPods("a")
		for _, output := range []string{"output", ""} {
			f.submit(f.about("d" + output))
			follower := f.submit(f.about("d" + output))
			f.work(Outcome{Verdict: Succeeded, Output: []byte(output), ExitCode: new(int32(0))})
			hit := f.Submit(f.ctx, f.submission(f.about("d"+output), synchronous))[0]
			for _, job := range []*Job{f.job(follower), testkit.Must(hit.Job, hit.Err), f.job(f.submit(f.about("d" + output)))} {
				if job.GetState() != succeeded || !job.GetCached() || !job.HasOutput || string(job.Output) != output || job.ExitCode == nil {
					t.Errorf("%s: got %v with %q", name, job, job.Output)
				}
			}
		}
		for _, key := range testkit.Keys(f.rdb, "*:out:*") {
			if ttl := f.rdb.PTTL(f.ctx, key).Val(); ttl > 0 {
				t.Errorf("%s: a job's result expires with the cache, in %s", name, ttl)
			}
		}
		if attempt, _ := f.tryTake(f.Store); attempt != nil {
			t.Errorf("%s: a job was queued", name)
		}
		f.want(f.submit(f.about("d"), func(s *Submission) { s.Delay = later }), queued, "")
	}
}

func TestTheCacheKeepsToItsSize(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	f.addPods("a")
	put := func(digest string, size int, maxAge time.Duration) {
		f.submit(f.about(digest))
		f.work(Outcome{Verdict: Succeeded, Output: []byte(strings.Repeat("x", size)), MaxAge: &maxAge})
	}
	put("long", 1000, 2*later)
	put("short", 1000, later/2)
	put("third", 1000, later)
	put("huge", 5000, later)
	put("never", 10, 0)
	put("fourth", 1000, later)
	for digest, want := range map[string]bool{"long": true, "short": false, "third": true, "huge": false, "never": false, "fourth": true} {
		if f.cached(digest) != want {
			t.Errorf("%s is cached: %t", digest, !want)
		}
	}
	for _, key := range testkit.Keys(f.rdb, "*:cache*") {
		if ttl := f.rdb.PTTL(f.ctx, key).Val(); ttl <= 0 || ttl > later {
			t.Errorf("%s expires in %s", key, ttl)
		}
	}
}

func TestFollowersShareAFailureThatIsNotKept(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	f.addPods("a")
	f.submit(f.about("d"))
	follower := f.submit(f.about("d"))
	patient := f.submit(f.about("d"), func(s *Submission) { s.Timeout *= 2 })
	f.work(Outcome{Verdict: Failed, Reason: "Timeout", Message: "too slow", Log: []byte("log")})

	if job := f.want(follower, failed, "Timeout"); job.GetError().GetMessage() != "too slow" || string(job.GetLog()) != "log" || f.cached("d") {
		t.Errorf("got %v, and cached is %t", job, f.cached("d"))
	}
	f.want(patient, queued, "")
}

func TestAFailedStartReachesFollowersAsItDoesOthers(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	// A caller waits for the leader of one flight, and for the follower of the other.
	leader, follower := f.submit(f.about("a"), synchronous), f.submit(f.about("a"))
	otherLeader, otherFollower := f.submit(f.about("b")), f.submit(f.about("b"), synchronous)
	testkit.Check(t, f.Reserve(f.ctx, f.pool, "a", Demand))
	testkit.Check(t, f.FailStart(f.ctx, f.pool.ID, "a", &fnfleetv1.Error{Reason: "Broken"}, false))
	f.addPods("b")
	f.work(Outcome{Verdict: Succeeded})
	f.work(Outcome{Verdict: Succeeded})
	f.want(leader, failed, "Broken")
	f.want(follower, succeeded, "")
	f.want(otherLeader, succeeded, "")
	f.want(otherFollower, failed, "Broken")
}

func TestSealedBytesOpenOnlyInTheirPlace(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	f.addPods("a")
	var ids []string
	for i := range 2 {
		f.submit(f.about(""))
		ids = append(ids, f.work(Outcome{Verdict: Failed, Reason: "Broken", Message: "private", Output: fmt.Append(nil, i)}))
	}
	out := func(id string) string { return f.poolKey(f.pool.ID, "out:"+taskOf(id)) }
	f.rdb.HSet(f.ctx, out(ids[0]), "output", f.rdb.HGet(f.ctx, out(ids[1]), "output").Val())
	if _, err := f.Get(f.ctx, ids[0], WithOutput, ""); !errors.Is(err, seal.ErrUnreadable) {
		t.Errorf("another job's output gave %v", err)
	}

	record := f.rdb.HGetAll(f.ctx, f.recordKey(ids[1])).Val()
	if record["sealKey"] == "" || strings.Contains(record["message"], "private") {
		t.Errorf("the record is %q", record)
	}
	if jobs, _, err := f.doomed.List(f.ctx, Query{Limit: 10}, anyFunction); err != nil || !strings.Contains(jobs[0].GetError().GetMessage(), "--seal-keys") {
		t.Errorf("a listing with no key gave %v, %v", jobs, err)
	}
}
