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
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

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

func wantListed(t *testing.T, b backend.Backend, want ...backend.Pod) {
	t.Helper()
	byName := cmpopts.SortSlices(func(a, b backend.Pod) bool { return a.Name < b.Name })
	testkit.Eventually(t, fmt.Sprintf("the pods are %+v", want), func() bool {
		return cmp.Equal(want, testkit.Must(b.List(t.Context())), byName, cmpopts.EquateEmpty())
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
	if diff := cmp.Diff(backend.Pod{Name: name, Function: p.Spec.Function, Pool: p.ID, Address: pod.Address, Secret: secret, TLS: !f.Loopback}, pod); diff != "" {
		t.Errorf("pod (-want +got):\n%s", diff)
	}
	Load(t, pod, p)
	WantEcho(t, pod)
}

func demandsItsSecret(f fleet) {
	t := f.t
	p := f.Pool("cat")
	pod, sibling := Start(t, f, p), Start(t, f, p)
	for _, wrong := range []backend.Pod{{}, {Secret: sibling.Secret}, {Secret: sibling.Secret, TLS: true}} {
		wrong.Address = pod.Address
		_, err := Call(t.Context(), wrong, "")
		wantRefused(t, err)
		wantRefused(t, withAgent(t.Context(), wrong, func(ctx context.Context, client agentpb.AgentClient) error {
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
