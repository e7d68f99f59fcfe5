// Package backendtest is the suite that every [backend.Backend] passes. It sees a pod only as the
// fleet does: through the backend, and through the pod's agent.
package backendtest

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/job/pool"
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
	// Loopback says that calls never leave the machine, and so need no TLS.
	Loopback bool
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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), testkit.Patience)
		defer cancel()
		testkit.Check(t, b.Delete(ctx, name))
	})
}

// Load gives a pod its function, as soon as its agent answers.
func Load(t *testing.T, pod backend.Pod, p *pool.Pool) {
	t.Helper()
	testkit.Check(t, withAgent(t.Context(), pod, func(ctx context.Context, client agentpb.AgentClient) error {
		_, err := client.Load(ctx, testkit.Must(launch.LoadRequest(p, pod.Name, pod.Secret)), grpc.WaitForReady(true))
		return err
	}))
}

// Call runs a pod's function, and returns its output.
func Call(ctx context.Context, pod backend.Pod, input string) (output string, err error) {
	err = withAgent(ctx, pod, func(ctx context.Context, client agentpb.AgentClient) error {
		resp, err := client.Call(ctx, &agentpb.CallRequest{Input: []byte(input), Timeout: durationpb.New(testkit.Patience), MaxOutput: 1 << 20, Slots: 1})
		output = string(resp.GetOutput())
		return err
	})
	return output, err
}

func withAgent(ctx context.Context, pod backend.Pod, use func(context.Context, agentpb.AgentClient) error) error {
	conn, err := agent.Dial(pod.Address, pod.Token())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, testkit.Patience)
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
