// Package backendtest is the suite that every [backend.Backend] passes. It sees a pod only as the fleet does, through
// the backend and the pod's agent, and so checks nothing that is particular to one backend.
package backendtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Harness is what the suite needs to know of an implementation.
type Harness struct {
	// Open returns a backend of the named fleet. A second one of the same fleet stands for another
	// process, and must share no memory with the first.
	Open func(t *testing.T, fleet string) backend.Backend
	// Pool returns a pool whose function is script, run by sh with the usual tools on its PATH.
	Pool func(script string) *pool.Pool
	// Kill ends a pod for good behind its backend's back, as a crash would.
	Kill func(t *testing.T, fleet string, pod backend.Pod)
}

// Run runs the suite. Each case has a fleet of its own, and deletes its pods.
func Run(t *testing.T, h Harness) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(h.newFleet(t)) })
	}
}

// fleet is a backend under test.
type fleet struct {
	backend.Backend
	Harness
	t    *testing.T
	name string
}

func (h Harness) newFleet(t *testing.T) fleet {
	t.Helper()
	name := NewName()
	return fleet{Backend: h.Open(t, name), Harness: h, t: t, name: name}
}

// NewName returns a DNS label that has never been used.
func NewName() string { return "test-" + strings.ToLower(rand.Text()[:12]) }

// Start creates a pod and loads its function, as a worker does. The pod is deleted when the test ends.
func Start(t *testing.T, b backend.Backend, p *pool.Pool) backend.Pod {
	t.Helper()
	name := NewName()
	deleteAtEnd(t, b, name)
	pod, err := b.Create(t.Context(), p, name, rand.Text())
	testkit.Check(t, err)
	pod = awaitAddress(t, b, pod)
	Load(t, pod, p)
	return pod
}

func awaitAddress(t *testing.T, b backend.Backend, pod backend.Pod) backend.Pod {
	t.Helper()
	testkit.Eventually(t, "pod "+pod.Name+" has an address", func() bool {
		if pod.Exit != nil {
			t.Fatalf("pod %s did not start: %v", pod.Name, pod.Exit)
		}
		if pod.Address == "" {
			pod = testkit.Must(b.Get(t.Context(), pod.Name))
		}
		return pod.Address != ""
	})
	return pod
}

func deleteAtEnd(t *testing.T, b backend.Backend, name string) {
	t.Helper()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), testkit.WaitTimeout)
		defer cancel()
		testkit.Check(t, b.Delete(ctx, name))
	})
}

// Load gives a pod its function, as soon as its agent answers.
func Load(t *testing.T, pod backend.Pod, p *pool.Pool) {
	t.Helper()
	testkit.Check(t, withAgent(t.Context(), pod.Address, agent.TLSPrefix+pod.Secret, func(ctx context.Context, client agentpb.AgentClient) error {
		_, err := client.Load(ctx, testkit.Must(launch.LoadRequest(p, pod.Name, pod.Secret)), grpc.WaitForReady(true))
		return err
	}))
}

// Call runs a pod's function over TLS, which every agent serves, and returns its output.
func Call(ctx context.Context, pod backend.Pod, input string) (string, error) {
	return call(ctx, pod.Address, agent.TLSPrefix+pod.Secret, input)
}

func call(ctx context.Context, address, token, input string) (output string, err error) {
	err = withAgent(ctx, address, token, func(ctx context.Context, client agentpb.AgentClient) error {
		req := &agentpb.CallRequest{Input: []byte(input), Timeout: durationpb.New(testkit.WaitTimeout), MaxOutput: 1 << 20, Slots: 1}
		resp, err := client.Call(ctx, req)
		output = string(resp.GetOutput())
		return err
	})
	return output, err
}

func withAgent(ctx context.Context, address, token string, use func(context.Context, agentpb.AgentClient) error) error {
	conn, err := agent.Dial(address, token)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, testkit.WaitTimeout)
	defer cancel()
	return use(ctx, agentpb.NewAgentClient(conn))
}

// WantEcho fails the test unless the pod, whose function is cat, serves a call.
func WantEcho(t *testing.T, pod backend.Pod) {
	t.Helper()
	if got, err := Call(t.Context(), pod, "hello"); err != nil || got != "hello" {
		t.Errorf("pod %s answered %q, %v; want hello", pod.Name, got, err)
	}
}

// AwaitExit waits until the backend reports the pod as exited, and returns that report.
func AwaitExit(t *testing.T, b backend.Backend, name string) (pod backend.Pod) {
	t.Helper()
	testkit.Eventually(t, "pod "+name+" has exited", func() bool {
		pod = testkit.Must(b.Get(t.Context(), name))
		return pod.Exit != nil
	})
	return pod
}

func wantRefused(t *testing.T, err error) {
	t.Helper()
	if status.Code(err) != codes.Unauthenticated && !strings.Contains(status.Convert(err).Message(), "authentication handshake failed") {
		t.Errorf("got error %v, want a failure to authenticate", err)
	}
}

var cases = []struct {
	name string
	run  func(fleet)
}{
	{"a created pod serves calls", servesCalls},
	{"a pod demands its own secret", demandsItsSecret},
	{"another process can adopt a pod", canBeAdopted},
	{"another fleet neither sees nor deletes a pod", keepsFleetsApart},
	{"deleting ends a pod and may be repeated", deletes},
	{"deleting ends a call in progress", deletesABusyPod},
	{"a missing pod has exited", reportsMissing},
	{"a killed pod is listed as exited until it is deleted", reportsKilled},
	{"pods can be created at once", createsConcurrently},
	{"a function's environment is clean", keepsEnvironmentClean},
}

// SameErrors compares the errors in a [backend.Pod] by what the fleet sees of them.
var SameErrors = cmp.Comparer(func(a, b *problem.Error) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Reason == b.Reason && a.Error() == b.Error() && a.Permanent == b.Permanent
})

func wantListed(t *testing.T, b backend.Backend, want ...backend.Pod) {
	t.Helper()
	byName := cmpopts.SortSlices(func(a, b backend.Pod) bool { return a.Name < b.Name })
	testkit.Eventually(t, fmt.Sprintf("the pods are %+v", want), func() bool {
		return cmp.Equal(want, testkit.Must(b.List(t.Context())), byName, cmpopts.EquateEmpty(), SameErrors)
	})
}

func awaitUnlisted(t *testing.T, b backend.Backend, name string) {
	t.Helper()
	testkit.Eventually(t, "pod "+name+" is no longer listed", func() bool {
		return !slices.ContainsFunc(testkit.Must(b.List(t.Context())), func(pod backend.Pod) bool { return pod.Name == name })
	})
}

func servesCalls(f fleet) {
	t := f.t
	p, name, secret := f.Pool("cat"), NewName(), rand.Text()
	deleteAtEnd(t, f, name)
	// A pod outlives the request that made it.
	ctx, cancel := context.WithCancel(t.Context())
	pod, err := f.Create(ctx, p, name, secret)
	cancel()
	testkit.Check(t, err)
	pod = awaitAddress(t, f, pod)
	if diff := cmp.Diff(backend.Pod{Name: name, Function: p.Spec.Function, Pool: p.ID, Address: pod.Address, Secret: secret}, pod); diff != "" {
		t.Errorf("pod (-want +got):\n%s", diff)
	}
	Load(t, pod, p)
	WantEcho(t, pod)
}

func demandsItsSecret(f fleet) {
	t := f.t
	p := f.Pool("cat")
	pod, sibling := Start(t, f, p), Start(t, f, p)
	for _, wrong := range []string{"", sibling.Secret, agent.TLSPrefix + sibling.Secret} {
		_, err := call(t.Context(), pod.Address, wrong, "")
		wantRefused(t, err)
		wantRefused(t, withAgent(t.Context(), pod.Address, wrong, func(ctx context.Context, client agentpb.AgentClient) error {
			_, err := client.Load(ctx, testkit.Must(launch.LoadRequest(p, pod.Name, pod.Secret)))
			return err
		}))
	}
	WantEcho(t, pod)
}

func canBeAdopted(f fleet) {
	t := f.t
	p := f.Pool("cat")
	pod, other := Start(t, f, p), Start(t, f, f.Pool("true"))

	second := f.Open(t, f.name)
	wantListed(t, second, pod, other)
	found := testkit.Must(second.Get(t.Context(), pod.Name))
	if diff := cmp.Diff(pod, found); diff != "" {
		t.Fatalf("pod (-want +got):\n%s", diff)
	}
	Load(t, found, p)
	WantEcho(t, found)

	testkit.Check(t, second.Delete(t.Context(), pod.Name))
	AwaitExit(t, f, pod.Name)
}

func keepsFleetsApart(f fleet) {
	t := f.t
	pod, other := Start(t, f, f.Pool("cat")), f.newFleet(t)
	wantListed(t, other)
	if got := testkit.Must(other.Get(t.Context(), pod.Name)); got.Exit == nil || got.Secret != "" {
		t.Errorf("another fleet got %+v, want a pod that does not exist", got)
	}
	testkit.Check(t, other.Delete(t.Context(), pod.Name))
	WantEcho(t, pod)
	wantListed(t, f, pod)
}

func deletes(f fleet) {
	t := f.t
	p := f.Pool("cat")
	pod, sibling := Start(t, f, p), Start(t, f, p)
	for range 2 {
		testkit.Check(t, f.Delete(t.Context(), pod.Name))
		AwaitExit(t, f, pod.Name)
		awaitUnlisted(t, f, pod.Name)
	}
	wantListed(t, f, sibling)
	WantEcho(t, sibling)
}

func deletesABusyPod(f fleet) {
	t := f.t
	pod := Start(t, f, f.Pool(`[ "$(cat)" != hold ] || sleep 600`))
	ended := make(chan error, 1)
	go func() {
		for {
			if _, err := Call(t.Context(), pod, "hold"); status.Code(err) != codes.Aborted {
				ended <- err
				return
			}
		}
	}()
	testkit.Eventually(t, "the pod's slot is taken", func() bool {
		_, err := Call(t.Context(), pod, "")
		return status.Code(err) == codes.Aborted
	})

	testkit.Check(t, f.Delete(t.Context(), pod.Name))
	if err := testkit.Receive(t, "the call to end", ended); err == nil || status.Code(err) == codes.DeadlineExceeded {
		t.Errorf("the call ended with error %v, want a lost pod", err)
	}
}

func reportsMissing(f fleet) {
	t := f.t
	name := NewName()
	if got, err := f.Get(t.Context(), name); err != nil || got.Name != name || got.Exit == nil {
		t.Errorf("got %+v, %v; want an exited pod of that name", got, err)
	}
	testkit.Check(t, f.Delete(t.Context(), name))
	wantListed(t, f)
}

func reportsKilled(f fleet) {
	t := f.t
	pod := Start(t, f, f.Pool("cat"))
	f.Kill(t, f.name, pod)
	exited := AwaitExit(t, f, pod.Name)
	if exited.Name != pod.Name || exited.Pool != pod.Pool {
		t.Errorf("got %+v, want the name and pool of %+v", exited, pod)
	}
	wantListed(t, f.Open(t, f.name), exited)

	testkit.Check(t, f.Delete(t.Context(), pod.Name))
	awaitUnlisted(t, f, pod.Name)
}

func createsConcurrently(f fleet) {
	t := f.t
	const n = 6
	var (
		p        = f.Pool("cat")
		backends = []backend.Backend{f, f.Open(t, f.name)}
		pods     = make([]backend.Pod, n)
		errs     = make([]error, n)
		creating sync.WaitGroup
	)
	for i := range n {
		name := NewName()
		deleteAtEnd(t, f, name)
		creating.Go(func() { pods[i], errs[i] = backends[i%2].Create(t.Context(), p, name, rand.Text()) })
	}
	creating.Wait()
	testkit.Check(t, errors.Join(errs...))
	for i := range pods {
		pods[i] = awaitAddress(t, f, pods[i])
		Load(t, pods[i], p)
		WantEcho(t, pods[i])
	}
	wantListed(t, f, pods...)
}

func keepsEnvironmentClean(f fleet) {
	t := f.t
	private := rand.Text()
	t.Setenv("FNFLEET_TEST_PRIVATE", private)
	pod := Start(t, f.Open(t, f.name), f.Pool("env"))

	env, err := Call(t.Context(), pod, "")
	if err != nil || !strings.Contains(env, "PATH=") {
		t.Fatalf("got %q, %v; want an environment", env, err)
	}
	if strings.Contains(env, private) {
		t.Error("the function sees a variable of the worker")
	}
	if strings.Contains(env, pod.Secret) {
		t.Error("the function sees its pod's secret")
	}
}
