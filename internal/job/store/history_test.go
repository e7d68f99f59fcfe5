package store

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAJobRemembersItsAttempts(t *testing.T) {
	t.Parallel()
	for name, rdb := range map[string]redis.UniversalClient{"usual": testkit.AnyRedis(t), "embedded": testkit.EmbeddedRedis(t)} {
		f := fixtureOn(t, rdb, func(l *pool.Limits) { l.MaxAttempts = 3 })
		f.cfg.Member = "one"
		id := f.submit(func(s *Submission) { s.Trace = "00-abc-def-01" })
		f.addPods("a")
		first := f.take(f.Store)
		if p := first.Waited; p.Due < p.PodCreated || p.PodCreated <= p.PodReady || p.PodReady <= 0 {
			t.Errorf("%s: the job waited for its pod, and its prelude is %+v", name, p)
		}
		f.finish(first, Outcome{Verdict: Lost, Reason: fnfleetv1.ReasonPodLost, Message: "x" + strings.Repeat("é", 400)})
		f.cfg.Member = "two"
		f.work(Outcome{Verdict: Returned})
		if history := f.job(id).GetHistory(); len(history) != 2 {
			t.Errorf("%s: a queued job has %v, want its two attempts", name, history)
		}
		f.work(Outcome{Verdict: Succeeded})

		job := f.job(id)
		var got []string
		for _, a := range job.GetHistory() {
			got = append(got, fmt.Sprint(a.GetPod(), " ", a.GetWorker(), " ", a.GetError().GetReason(), " ", a.GetPodReadyAt() != nil))
			if message := a.GetError().GetMessage(); !utf8.ValidString(message) || len(message) > 303 || !a.GetFinishedAt().AsTime().After(a.GetStartedAt().AsTime()) {
				t.Errorf("%s: got the attempt %v", name, a)
			}
		}
		if diff := cmp.Diff([]string{"a one PodLost true", "a two HandedBack false", "a two  false"}, got); diff != "" || job.GetTraceId() != "abc" {
			t.Errorf("%s: trace %q, history (-want +got):\n%s", name, job.GetTraceId(), diff)
		}
	}
}

func TestAHistoryIsBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	id := f.submit()
	for i := range 15 {
		f.work(Outcome{Verdict: Returned, Reason: fnfleetv1.ReasonSealed, Message: fmt.Sprint(i)})
	}
	f.work(Outcome{Verdict: Succeeded})
	if history := f.job(id).GetHistory(); len(history) != 11 || history[0].GetError().GetMessage() != "5" {
		t.Errorf("got %v, want the last eleven", history)
	}
}

func TestEveryEndIsReportedOnce(t *testing.T) {
	t.Parallel()
	f := cachedFixture(t, testkit.AnyRedis(t))
	got := map[string]string{}
	f.cfg.OnCompletion = func(e Completion) {
		got[e.JobID] += fmt.Sprintf("%s %s %s cached=%t ran=%t waited=%t", e.Function, e.State.Word(), e.Reason, e.Cached, e.Ran && e.Run > 0, e.Wait >= 0)
	}
	f.addPods("a")
	leader, follower := f.submit(f.about("d")), f.submit(f.about("d"))
	f.work(Outcome{Verdict: Succeeded})
	hit, broken := f.submit(f.about("d")), f.submit()
	attempt := f.take(f.Store)
	for range 2 {
		f.finish(attempt, Outcome{Verdict: Failed, Reason: fnfleetv1.ReasonTimeout})
	}
	delayed, overdue := f.submit(func(s *Submission) { s.Delay = later }), f.submit(func(s *Submission) { s.Deadline = past })
	testkit.Must(f.Cancel(f.ctx, delayed, "no"))
	f.recover()

	if diff := cmp.Diff(map[string]string{
		leader:   "fn succeeded  cached=false ran=true waited=true",
		follower: "fn succeeded  cached=true ran=false waited=true",
		hit:      "fn succeeded  cached=true ran=false waited=true",
		broken:   "fn failed Timeout cached=false ran=true waited=true",
		delayed:  "fn cancelled Cancelled cached=false ran=false waited=false",
		overdue:  "fn failed DeadlineExceeded cached=false ran=false waited=true",
	}, got); diff != "" {
		t.Errorf("endings (-want +got):\n%s", diff)
	}
}

func TestAStatusShowsTheBacklogAndTheLeases(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.cfg.Member = "one"
	f.addPods("a")
	held := f.submit()
	f.take(f.Store)
	f.submit(func(s *Submission) { s.Delay = later })
	status := func() Status { return testkit.Must(f.Statuses(f.ctx, []PoolEntry{{ID: f.pool.ID}}))[0] }
	if s := status(); s.Queued != 1 || s.Backlog != 0 || s.BacklogAge != 0 {
		t.Errorf("with only a delayed job, got %+v", s)
	}
	f.submit()
	s := status()
	if s.Queued != 2 || s.Backlog != 1 || s.BacklogAge <= 0 || s.BacklogAge > testkit.Patience {
		t.Errorf("with a due job, got %+v", s)
	}
	testkit.Check(t, f.AddLeases(f.ctx, s.Pods))
	if leases := s.Pods[0].GetHeld(); len(leases) != 1 || leases[0].GetJob() != held || leases[0].GetWorker() != "one" || leases[0].GetSince() == nil {
		t.Errorf("got the leases %v", leases)
	}
}
