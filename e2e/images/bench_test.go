//go:build e2e

package images

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

const coldRounds = 11

// usualPod has what the fleet's has, and an exec probe at the shortest period there is.
const usualPod = `
metadata: {name: %[1]s, labels: {usual: %[1]s}}
spec:
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: agent, emptyDir: {}}]
  initContainers:
    - name: agent
      image: %[2]s
      command: [fnfleet-agent, --install, /agent/agent]
      volumeMounts: &mounts [{name: agent, mountPath: /agent}]
      securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  containers:
    - name: function
      image: %[3]s
      command: [/agent/agent, "--listen=:9446"]
      env: [{name: FNFLEET_AGENT_TOKEN, value: usual}]
      volumeMounts: *mounts
      securityContext: *restricted
      readinessProbe: {exec: {command: [sh, -c, "netstat -ltn | grep -q 9446"]}, periodSeconds: 1}
`

// callUsualPod makes a Pod and a Service, polls its Endpoints, and calls it through the Service.
func (k kube) callUsualPod(name, image string) string {
	var pod corev1.Pod
	testkit.Check(k.t, yaml.UnmarshalStrict(fmt.Appendf(nil, usualPod, name, k.cluster.image+":test", image), &pod))
	core := k.cluster.core
	testkit.Must(core.Pods(functionNamespace).Create(k.ctx, &pod, metav1.CreateOptions{}))
	service := testkit.Must(core.Services(functionNamespace).Create(k.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Selector: pod.Labels, Ports: []corev1.ServicePort{{Port: backend.AgentPort}}},
	}, metav1.CreateOptions{}))
	await(k.t, "the Endpoints have the pod", func() bool {
		endpoints, err := core.Endpoints(functionNamespace).Get(k.ctx, name, metav1.GetOptions{})
		return err == nil && len(endpoints.Subsets) > 0 && len(endpoints.Subsets[0].Addresses) > 0
	})

	// Short tries, so that a packet sent ahead of kube-proxy does not cost this side a second.
	address := net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(backend.AgentPort))
	testkit.Eventually(k.t, "the Service leads to the pod", func() bool {
		conn, err := net.DialTimeout("tcp", address, 20*time.Millisecond)
		return err == nil && conn.Close() == nil
	})
	conn := testkit.Must(agent.Dial(address, agent.TLSPrefix+"usual"))
	defer func() { _ = conn.Close() }()
	testkit.Must(agentpb.NewAgentClient(conn).Load(k.ctx, &agentpb.LoadRequest{Command: []string{"cat"}}))
	return testkit.Must(backendtest.Call(k.ctx, backend.Pod{Address: address, Secret: "usual"}, "hello"))
}

// BenchmarkColdStart prints its own report. Run it with "make bench-kube".
func BenchmarkColdStart(b *testing.B) {
	c := install(b)
	cat := imagekit.Spec{Entrypoint: []string{"cat"}}
	sides := []side{{name: "the usual way"}, {name: "fnfleet, with a spare", target: 0.2}, {name: "fnfleet, with no spare", target: 0.7}}

	// The first round pulls the image, and does not count.
	for round := range 1 + coldRounds {
		k, name := c.inKube(b), fmt.Sprint("cold-", round)
		pinned := k.push(b, "cold:"+name, cat)
		k.define(name, pinned, "podLabels: {unlike: spares}")
		for i, call := range []func() string{
			func() string { return k.callUsualPod(name, pinned) },
			func() string { return k.call("cold:"+name, "hello") }, // a new tag, so its lookup is included
			func() string { return k.call(name, "hello") },
		} {
			c.awaitSpares(b)
			waitForQuietNode(round)
			began := time.Now()
			if got := call(); got != "hello" {
				b.Fatalf("%s answered %q", sides[i].name, got)
			}
			if round > 0 {
				sides[i].times = append(sides[i].times, time.Since(began))
			}
		}
		inFunctions.run(b, "delete", "pod/"+name, "service/"+name)
	}

	report(fmt.Sprintf("Time to the first answer, image on the node, %d starts each", coldRounds), sides)
	b.ReportMetric(0, "ns/op")
}

// side is one way to do a benchmark's work. Its target is a ratio to the first side, unless it is 0.
type side struct {
	name   string
	target float64
	times  []time.Duration
}

func report(title string, sides []side) {
	fmt.Println(title)
	quantile := func(s side, q float64) float64 {
		return slices.Sorted(slices.Values(s.times))[int(q*float64(len(s.times)-1))].Seconds() * 1000
	}
	for _, s := range sides {
		fmt.Printf("  %-34s p50 %8.2f ms   p10 to p90 %8.2f to %8.2f ms", s.name, quantile(s, 0.5), quantile(s, 0.1), quantile(s, 0.9))
		if ratio := quantile(s, 0.5) / quantile(sides[0], 0.5); s.target > 0 {
			fmt.Printf("   %.3fx, target at most %gx: %s", ratio, s.target, map[bool]string{true: "met", false: "MISSED"}[ratio <= s.target])
		}
		fmt.Println()
	}
}

// waitForQuietNode waits for the node to calm down. The kubelet looks at its containers once a second, and each round meets
// another part of that second.
func waitForQuietNode(round int) {
	time.Sleep(2*time.Second + time.Duration(round)*time.Second/coldRounds)
}
