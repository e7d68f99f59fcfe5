//go:build e2e

package kubernetes

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

// fixture is a namespace of its own that enforces the restricted Pod Security level.
type fixture struct {
	Config
	agentImage, image string
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	f := fixture{Config: Config{Kubeconfig: os.Getenv("KUBECONFIG"), Namespace: backendtest.NewName()}}
	if f.Kubeconfig == "" {
		t.Fatal("this test needs KUBECONFIG")
	}
	prefix := imagekit.Registry(t) + "/conformance/"
	f.agentImage = imagekit.Push(t, prefix+"agent:v1", imagekit.Spec{Bare: true, Programs: map[string]string{agentInImage: imagekit.Agent(t)}})
	f.image = imagekit.Push(t, prefix+"shell:v1", imagekit.Spec{})

	core := testkit.Must(Connect(f.Config)).core
	testkit.Must(core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: f.Namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))
	t.Cleanup(func() {
		testkit.Check(t, core.Namespaces().Delete(context.Background(), f.Namespace, metav1.DeleteOptions{}))
	})
	testkit.Eventually(t, "the namespace has its service account", func() bool {
		_, err := core.ServiceAccounts(f.Namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
	return f
}

func (f fixture) open(t *testing.T, fleet string) *Backend {
	t.Helper()
	c := testkit.Must(Connect(f.Config))
	t.Cleanup(c.Close)
	return testkit.Must(c.OpenBackend(t.Context(), BackendConfig{Fleet: fleet, AgentImage: f.agentImage, Info: testkit.Must(c.OpenInfo(t.Context())), Log: testkit.Log(t)}))
}

func (f fixture) pool(script string) *pool.Pool {
	return pool.New(pool.Spec{
		Function: "example.com/shell:v1", Command: []string{"sh", "-c", script}, Container: &pool.Container{Image: f.image, Platform: "linux/" + runtime.GOARCH},
	}, pool.Limits{}, 0)
}

// kill ends a pod's agent from inside, just after kubectl has left.
func (f fixture) kill(t *testing.T, fleet string, pod backend.Pod) {
	t.Helper()
	b := f.open(t, fleet)
	object := b.cachedPods(pod.Name)[0]
	testkit.Check(t, exec.Command("kubectl", "exec", "--namespace", f.Namespace, object.Name, "--container", functionContainer, "--", "sh", "-c", "(sleep 0.2; kill 1) >/dev/null 2>&1 &").Run())
}

func TestConformance(t *testing.T) {
	f := newFixture(t)
	backendtest.Run(t, backendtest.Harness{
		Open: func(t *testing.T, fleet string) backend.Backend { t.Helper(); return f.open(t, fleet) },
		Pool: f.pool,
		Kill: f.kill,
	})
}

func TestASpareGoesToOnePod(t *testing.T) {
	f, fleet := newFixture(t), backendtest.NewName()
	backends := []*Backend{f.open(t, fleet), f.open(t, fleet), f.open(t, fleet)}
	testkit.Check(t, backends[0].KeepSpares(t.Context(), 1))
	for _, b := range backends {
		testkit.Eventually(t, "the spare waits", func() bool { return slices.ContainsFunc(b.cachedPods(""), isWaitingSpare) })
	}
	spare := backends[0].cachedPods("")[0].Name
	if listed := testkit.Must(backends[0].List(t.Context())); len(listed) > 0 {
		t.Errorf("a spare is listed: %v", listed)
	}

	pods := make([]backend.Pod, len(backends))
	var creating sync.WaitGroup
	for i, b := range backends {
		creating.Go(func() { pods[i] = backendtest.Start(t, b, f.pool("cat")) })
	}
	creating.Wait()
	var swapped []backend.Pod
	for _, pod := range pods {
		if backendtest.WantEcho(t, pod); backends[0].cachedPods(pod.Name)[0].Name == spare {
			swapped = append(swapped, pod)
		}
	}
	if len(swapped) != 1 {
		t.Fatalf("the spare became %v, want one pod", swapped)
	}

	// Its container starts again, as a spare's must, but the pod has had its life.
	f.kill(t, fleet, swapped[0])
	backendtest.AwaitExit(t, backends[0], swapped[0].Name)
}
