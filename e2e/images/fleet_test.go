//go:build e2e

package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// deployment is compose or Kubernetes, as its operator sees it.
type deployment interface {
	// pods maps the name of each function pod to its function, spares left out.
	pods(tb testing.TB) map[string]string
	// kill ends a pod behind the fleet's back.
	kill(tb testing.TB, pod string)
	redis(tb testing.TB, command ...string) string
	// restartRoles replaces the process of every dispatcher, worker and scheduler, one after another.
	restartRoles(tb testing.TB)
}

// installation is a fleet that runs. Tests share it, each with functions of its own.
type installation struct {
	*outside
	deployment
	client *client.Client
}

func connect(tb testing.TB, address string, options ...grpc.DialOption) *client.Client {
	tb.Helper()
	c := testkit.Must(client.New(address, append(options, grpc.WithNoProxy())...))
	tb.Cleanup(func() { _ = c.Close() })
	awaitDispatcher(tb, c)
	return c
}

func awaitDispatcher(tb testing.TB, c *client.Client) {
	tb.Helper()
	await(tb, "the dispatcher answers", func() bool {
		ctx, cancel := context.WithTimeout(tb.Context(), time.Second)
		defer cancel()
		resp, err := c.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{})
		return err == nil && resp.GetWorkers() > 0
	})
}

// fleet is one test's view of an installation.
type fleet struct {
	*installation
	t   testing.TB
	ctx context.Context
}

func (i *installation) in(tb testing.TB) fleet {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 2*slow)
	tb.Cleanup(cancel)
	return fleet{i, tb, ctx}
}

// manifest defines a stdio function. Each of fields is a line of its spec.
func manifest(name, image string, fields ...string) string {
	return fmt.Sprintf("apiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: %s}\nspec:\n  protocol: stdio\n  image: %q\n  %s\n",
		name, image, strings.Join(fields, "\n  "))
}

// define applies a function, which is deleted when the test ends.
func (f fleet) define(name, image string, fields ...string) {
	f.t.Helper()
	_, err := f.client.API().ApplyFunction(f.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest(name, image, fields...)})
	testkit.Check(f.t, err)
	f.t.Cleanup(func() { f.undefine(name) })
}

func (f fleet) undefine(name string) {
	_, _ = f.client.API().DeleteFunction(context.Background(), &fnfleetv1.DeleteFunctionRequest{Name: name}) // it may be gone
}

// defineShell defines a function of a new shell image, whose tag is the function's name and v1.
func (f fleet) defineShell(name string, fields ...string) {
	f.t.Helper()
	f.push(f.t, name+":v1", shell("first"))
	f.define(name, name+":v1", fields...)
}

// call returns the output of a call that must succeed, trimmed.
func (f fleet) call(function, input string) string {
	f.t.Helper()
	result, err := f.client.Run(f.ctx, function, []byte(input))
	testkit.Check(f.t, err)
	return strings.TrimSpace(string(result.Output))
}

func (f fleet) want(function, input, want string) {
	f.t.Helper()
	if got := f.call(function, input); got != want {
		f.t.Errorf("%s answered %q, want %q", function, got, want)
	}
}

// awaitAnswer calls until the answer is want. No call may fail meanwhile.
func (f fleet) awaitAnswer(function, input, want string) {
	f.t.Helper()
	await(f.t, function+" answers "+want, func() bool { return f.call(function, input) == want })
}

// fails makes a call whose job must fail for a reason, with each of words in its message.
func (f fleet) fails(function, input, reason string, words ...string) {
	f.t.Helper()
	began := time.Now()
	_, err := f.client.Run(f.ctx, function, []byte(input))
	f.t.Logf("%s after %s", reason, time.Since(began).Round(time.Millisecond))
	f.failed(err, reason, words...)
}

func (f fleet) failed(err error, reason string, words ...string) *fnfleetv1.Job {
	f.t.Helper()
	failure, ok := errors.AsType[*client.JobError](err)
	if !ok || failure.Job.GetError().GetReason() != reason {
		f.t.Fatalf("got %v, want a job that failed with %s", err, reason)
	}
	f.t.Log(failure.Job.GetError().GetMessage())
	mentions(f.t, failure.Job.GetError().GetMessage(), words...)
	return failure.Job
}

// refused checks that no job is accepted, and why.
func (f fleet) refused(function string, code codes.Code, words ...string) {
	f.t.Helper()
	_, err := f.client.Submit(f.ctx, function, nil)
	if status.Code(err) != code {
		f.t.Errorf("%s: got %v, want %s", function, err, code)
	}
	f.t.Log(status.Convert(err).Message())
	mentions(f.t, status.Convert(err).Message(), words...)
}

func (f fleet) submit(function, input string) *fnfleetv1.Job {
	f.t.Helper()
	job, err := f.client.Submit(f.ctx, function, []byte(input))
	testkit.Check(f.t, err)
	return job
}

// wantResult waits for a job that must succeed.
func (f fleet) wantResult(job *fnfleetv1.Job, want string) *fnfleetv1.Job {
	f.t.Helper()
	result, err := f.client.Wait(f.ctx, job.GetId())
	testkit.Check(f.t, err)
	if got := strings.TrimSpace(string(result.Output)); got != want {
		f.t.Errorf("job %s answered %q, want %q", job.GetId(), got, want)
	}
	return result.Job
}

func (f fleet) registered(function string) []*fnfleetv1.Pod {
	f.t.Helper()
	resp, err := f.client.API().ListPods(f.ctx, &fnfleetv1.ListPodsRequest{Function: function})
	testkit.Check(f.t, err)
	return resp.GetPods()
}

// awaitPods waits until the registry and the deployment agree that a function has n pods, all ready.
func (f fleet) awaitPods(function string, n int) (names []string) {
	f.t.Helper()
	await(f.t, fmt.Sprintf("%s has %d pods", function, n), func() bool {
		var actual []string
		for pod, owner := range f.pods(f.t) {
			if owner == function {
				actual = append(actual, pod)
			}
		}
		names = nil
		for _, pod := range f.registered(function) {
			if names = append(names, pod.GetName()); pod.GetState() != fnfleetv1.PodState_POD_STATE_READY {
				return false
			}
		}
		return len(names) == n && slices.Equal(slices.Sorted(slices.Values(names)), slices.Sorted(slices.Values(actual)))
	})
	return names
}

// load keeps a function busy with synchronous calls. Each must succeed, with an answer among want.
func (f fleet) load(function, input string, want ...string) (stop func()) {
	return f.repeat(function, func() (string, error) {
		result, err := f.client.Run(f.ctx, function, []byte(input))
		if err != nil {
			return "", err
		}
		return strings.TrimSpace(string(result.Output)), nil
	}, want...)
}

// repeat is [fleet.load] with any kind of call.
func (f fleet) repeat(function string, call func() (string, error), want ...string) (stop func()) {
	var (
		stopped atomic.Bool
		calls   atomic.Int64
		callers sync.WaitGroup
	)
	for range 2 {
		callers.Go(func() {
			for pace := time.Tick(25 * time.Millisecond); !stopped.Load(); <-pace {
				answer, err := call()
				if calls.Add(1); err != nil || !slices.Contains(want, answer) {
					f.t.Errorf("a call under load got %q, %v; want one of %q", answer, err, want)
					return
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		stopped.Store(true)
		callers.Wait()
		f.t.Logf("%d calls to %s under load", calls.Load(), function)
	})
	f.t.Cleanup(stop)
	await(f.t, "the load runs", func() bool { return calls.Load() > 0 })
	return stop
}

// scenario is a test on a shared installation.
type scenario[T any] struct {
	name string
	run  func(T)
}

// together runs scenarios side by side, and returns when all have ended.
func together[T any](t *testing.T, view func(testing.TB) T, scenarios []scenario[T]) {
	t.Helper()
	var running sync.WaitGroup
	slots := make(chan struct{}, 3)
	for _, s := range scenarios {
		running.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(s.name, func(t *testing.T) { s.run(view(t)) })
		})
	}
	running.Wait()
}

func inTurn[T any](t *testing.T, view func(testing.TB) T, scenarios []scenario[T]) {
	t.Helper()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { s.run(view(t)) })
	}
}
