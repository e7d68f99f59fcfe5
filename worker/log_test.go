package worker

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// takenOn returns a runner with a store, and the attempt of a job there that has a lease on pod.
func takenOn(t *testing.T, pod store.Endpoint, command ...string) (*runner, *store.Attempt) {
	t.Helper()
	p := pool.New(pool.Spec{Function: "fn", Protocol: v1alpha1.ProtocolStdio, Command: command},
		pool.Limits{Timeout: time.Hour, MaxAttempts: 1, MaxQueued: 1, MaxPods: 1, Concurrency: 1, IdleTimeout: time.Hour}, 1)
	r := newRunner(t, p)
	r.Store = store.New(testkit.AnyRedis(t), store.Config{Fleet: "test", LeaseTTL: time.Hour})
	r.liveLogBytes = prometheus.NewCounter(prometheus.CounterOpts{Name: "bytes_total"})
	testkit.Check(t, r.Store.Submit(t.Context(), store.Submission{
		ID: store.NewJobID(p.ID), Pool: p, Timeout: time.Hour, Deadline: time.Hour, MaxOutput: 1 << 20,
		Retention: store.Retention{Succeeded: time.Hour, Failed: time.Hour, MaxBytes: 1 << 30},
	})[0].Err)
	testkit.Check(t, r.Store.Reserve(t.Context(), p, pod.Name, store.Adopt))
	testkit.Check(t, r.Store.Ready(t.Context(), p.ID, pod))
	attempts, _, err := r.Store.Take(t.Context(), p.ID, []string{store.NewToken()})
	testkit.Check(t, err)
	return r, attempts[0]
}

func TestAChildOfTheWorkerLogsLive(t *testing.T) {
	t.Parallel()
	gate := filepath.Join(t.TempDir(), "gate")
	r, a := takenOn(t, store.Endpoint{Name: "virtual"},
		"sh", "-c", `echo "::progress 1/2 $FNFLEET_JOB_ID $FNFLEET_ATTEMPT" >&2; until [ -e "$0" ]; do sleep 0.02; done`, gate)
	outcome := make(chan store.Outcome, 1)
	go func() { outcome <- r.call(t.Context(), a) }()

	testkit.Eventually(t, "the running job has its progress", func() bool {
		return testkit.Must(r.Store.Get(t.Context(), a.JobID, store.Summary, "")).GetProgress().GetMessage() == a.JobID+" 1"
	})
	live := testkit.Must(r.Store.ReadLog(t.Context(), a.JobID, 0)).Parts[0].Data
	testkit.Check(t, os.WriteFile(gate, nil, 0o600))
	if o := testkit.Receive(t, "the outcome", outcome); o.Verdict != store.Succeeded || string(o.Log) != string(live) {
		t.Errorf("the live log was %q, and the outcome is %+v", live, o)
	}
}

func TestAPodOfAnEarlierReleaseGivesItsLogAndProgressAtTheEnd(t *testing.T) {
	t.Parallel()
	pod, stop := servePod(t, func(context.Context) (*agentpb.CallResponse, error) {
		return &agentpb.CallResponse{Ending: agentpb.Ending_ENDING_EXITED, Log: []byte("::progress 2/2 done\n")}, nil
	})
	defer stop()
	r, a := takenOn(t, pod)
	var gaveUp atomic.Bool
	go func() {
		r.copyLog(t.Context(), a)
		gaveUp.Store(true)
	}()
	testkit.Eventually(t, "the worker has stopped asking for the log", gaveUp.Load)

	testkit.Must(r.Store.Finish(t.Context(), a, r.call(t.Context(), a)))
	job, log := testkit.Must(r.Store.Get(t.Context(), a.JobID, store.Summary, "")), testkit.Must(r.Store.ReadLog(t.Context(), a.JobID, 0))
	if job.GetProgress().GetMessage() != "done" || len(log.Parts) != 1 || !log.Ended {
		t.Errorf("the job is %v, and its log %+v", job, log)
	}
}
