//go:build e2e

package images

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

const (
	porchNamespace, porchPodNamespace = "porch-system", "porch-fn-system"
	porchFixture                      = "e2e/images/testdata/porch.yaml"
	runnerFinalizer                   = "config.porch.kpt.dev/functionconfig-function-runner"
	notBorrowed                       = "--selector=!fnfleet.dev/borrowed"
	porchInput                        = `{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList",
  "items": [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}],
  "functionConfig": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"namespace": "new"}}}`
)

var (
	inPorch     = tool{args: []string{"kubectl", "--namespace", porchNamespace}}
	inPorchPods = tool{args: []string{"kubectl", "--namespace", porchPodNamespace}}
)

// porch is one test's view of a fleet that has taken the function runner's place.
type porch struct {
	fleet
	cluster *cluster
	conn    *grpc.ClientConn
}

// TestKubePorch follows docs/porch.md: it switches to the fleet, calls as Porch does, and switches back.
func TestKubePorch(t *testing.T) {
	c := newCluster(t, porchNamespace, porchPodNamespace)
	overlay := c.porchOverlay(t)
	kubectl.run(t, "apply", "-f", porchFixture)
	t.Cleanup(func() {
		explain(t, inPorch)
		for name := range strings.FieldsSeq(inPorchPods.run(t, "get", "functionconfigs", "-o=name")) {
			inPorchPods.run(t, "patch", name, "--type=merge", `-p={"metadata": {"finalizers": null}}`)
		}
		_, _ = kubectl.try("", "delete", "--ignore-not-found", "-k", overlay)
		_, _ = kubectl.try("", "delete", "--ignore-not-found", "-f", porchFixture)
	})
	kubectl.run(t, "wait", "--for=condition=Established", "crd/functionconfigs.config.porch.kpt.dev")
	c.push(t, "early:v1", logging("early"))
	inPorchPods.feed(t, functionConfig("early", "early", "podExecutor: {tags: [v1]}"), "apply", "-f=-")
	address := inPorch.run(t, "get", "service/function-runner", "-o=jsonpath={.spec.clusterIP}") + ":9445"

	kubectl.run(t, "apply", "-k", overlay, notBorrowed)
	inPorch.run(t, "rollout", "status", "deployments", "--selector=app.kubernetes.io/part-of=fnfleet", "--timeout=3m")
	kubectl.run(t, "apply", "-k", overlay)
	c.enter(t, porchNamespace, "fnfleet-dispatcher")
	mentions(t, inPorch.run(t, "exec", "deployment/fnfleet-dispatcher", "--", "fnfleet", "functions"), "early.pod")
	conn := testkit.Must(grpc.NewClient(address, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { _ = conn.Close() })
	if _, err := fnfleetv1.NewJobsClient(conn).List(t.Context(), &fnfleetv1.ListRequest{}, grpc.WaitForReady(true)); status.Code(err) != codes.Unimplemented {
		t.Errorf("Porch's port answers a listing of jobs with %v", err)
	}

	together(t, func(tb testing.TB) porch { return porch{c.in(tb), c, conn} }, []scenario[porch]{ //nolint:thelper // it cannot fail
		{"pods are warmed up, and expire", warmsUp},
		{"three executors, from apply to delete", triesExecutorsInOrder},
		{"the template and its overrides", overridesTemplate},
		{"a bad object shows in its status and disturbs no other", reportsBadConfigs},
		{"an image with no object", runsUnconfigured},
		{"a private registry", pullsWithCopiedSecret},
	})
	explain(t, inPorch)

	inPorch.run(t, "set", "selector", "service/function-runner", "app=function-runner")
	inPorch.run(t, "delete", "deployment/fnfleet-dispatcher", "--cascade=foreground")
	kubectl.run(t, "delete", "-k", overlay, notBorrowed, "--ignore-not-found")
	inPorch.run(t, "delete", "pvc", "data-fnfleet-redis-0")
	if left := inPorch.run(t, "get", "services,deployments,statefulsets,pvc", "-o=name"); left != "service/function-runner" {
		t.Errorf("after switching back, %s has %q", porchNamespace, left)
	}
}

// porchOverlay writes what a user would over the shipped one. The runner's image has one binary.
func (c *cluster) porchOverlay(tb testing.TB) string {
	tb.Helper()
	c.push(tb, "runner:v1", imagekit.Spec{Programs: map[string]string{"/home/nonroot/functions/set-team": bin("set-team")}})
	dir := tb.TempDir()
	write(tb, filepath.Join(dir, ".dockerconfigjson"), c.dockerConfig())
	write(tb, filepath.Join(dir, "kustomization.yaml"), fmt.Sprintf(`
resources: [%q]
images:
  - {name: fnfleet, newName: %q, newTag: test}
  - {name: redis, newName: %q}
  - {name: docker.io/nephio/porch-function-runner, newName: %q, newTag: v1}
configMapGenerator:
  - {name: fnfleet, namespace: porch-system, behavior: merge, literals: %s}
secretGenerator:
  - {name: registries, namespace: porch-system, files: [.dockerconfigjson]}
patches:
  - target: {kind: Deployment}
    patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: any}, spec: {replicas: 1, template: {spec: {
        hostAliases: [{ip: %q, hostnames: [localhost]}], volumes: [{name: registries, secret: {secretName: registries}}],
        containers: [{name: fnfleet, volumeMounts: [{name: registries, mountPath: /var/tmp/config-secret}]}]}}}}
`, testkit.Must(filepath.Rel(dir, filepath.Join(root, "manifests/overlays/porch"))), c.image, c.redisImage[:strings.LastIndex(c.redisImage, ":")],
		c.prefix+"/runner", testkit.Must(json.Marshal(append(c.settings(), "FNFLEET_ENABLE_PRIVATE_REGISTRIES=true"))), c.host))
	return dir
}

// logging is an image that returns its input, and logs says with the variable FROM.
func logging(says string) imagekit.Spec {
	spec := shell(says)
	spec.Entrypoint = []string{"sh", "-c", "cat; printf '%s from %s' $SAYS $FROM >&2"}
	return spec
}

func functionConfig(name, image, executors string) string {
	return fmt.Sprintf("---\n{apiVersion: config.porch.kpt.dev/v1alpha1, kind: FunctionConfig, metadata: {name: %s},\n"+
		` spec: {image: %s, prefixes: [""], %s}}`+"\n", name, image, executors)
}

// configure applies an object, and returns the error in its status once that is of this generation.
func (p porch) configure(name, image, executors string) string {
	p.t.Helper()
	generation := inPorchPods.feed(p.t, functionConfig(name, image, executors), "apply", "-f=-", "-o=jsonpath={.metadata.generation}")
	inPorchPods.run(p.t, "wait", "functionconfig/"+name, "--timeout=2m", "--for=jsonpath={.status.functionRunnerObservedGeneration}="+generation)
	return p.field(name, ".status.error")
}

func (p porch) field(name, path string) string {
	p.t.Helper()
	return inPorchPods.run(p.t, "get", "functionconfig", name, "-o=jsonpath={"+path+"}")
}

// wantLog makes a call that must succeed. The log tells which executor took it.
func (p porch) wantLog(image, tag, want string) (output string) {
	p.t.Helper()
	reply, err := testkit.Evaluate(p.ctx, p.conn, porchInput, image, tag)
	if err != nil || reply[2] != want {
		p.t.Errorf("%s with the tag %q: got the log %q and %v, want %q", image, tag, reply[2], err, want)
	}
	return reply[1]
}

func (p porch) wantCode(image, tag string, code codes.Code, words ...string) {
	p.t.Helper()
	_, err := testkit.Evaluate(p.ctx, p.conn, porchInput, image, tag)
	if status.Code(err) != code {
		p.t.Errorf("%s with the tag %q: got %v, want %s", image, tag, err, code)
	}
	mentions(p.t, status.Convert(err).Message(), words...)
}

func (p porch) podsOf(image string) []corev1.Pod {
	return slices.DeleteFunc(p.cluster.list(p.t, porchPodNamespace, backend.LabelPod), func(pod corev1.Pod) bool {
		return pod.Annotations[backend.LabelFunction] != p.prefix+"/"+image
	})
}

func warmsUp(p porch) {
	p.push(p.t, "late:v1", logging("late"))
	p.configure("late", "late", "podExecutor: {tags: [v1]}")
	for _, image := range []string{"early:v1", "late:v1"} {
		await(p.t, image+" has a pod, with no call", func() bool { return len(p.podsOf(image)) == 1 })
	}
	warm := p.podsOf("late:v1")[0].Name
	p.wantLog("late:v1", "", "late from template")
	if pods := p.podsOf("late:v1"); len(pods) != 1 || pods[0].Name != warm {
		p.t.Errorf("the call did not use the pod %s", warm)
	}

	p.configure("late", "late", "podExecutor: {timeToLive: 1s}")
	await(p.t, "the pod has expired", func() bool { return len(p.podsOf("late:v1")) == 0 })
}

func triesExecutorsInOrder(p porch) {
	for _, tag := range []string{"v0.4.1", "v2.0.0", "v3.0.0", "v3.1.0"} {
		p.push(p.t, "three:"+tag, logging(tag))
	}
	if fault := p.configure("three", "three", "goExecutor: {id: set-namespace, tags: [v0.4.1]}, binaryExecutor: {tags: [v0.4.1, v2.0.0], path: set-team}"); fault != "" {
		p.t.Fatal(fault)
	}
	mentions(p.t, p.field("three", ".metadata.finalizers"), runnerFinalizer)
	mentions(p.t, p.wantLog("three:v0.4.1", "", ""), "namespace", "new")
	p.wantCode("three", "^2", codes.Internal, "team") // the binary wants a team
	p.wantLog("three", "^3", "v3.1.0 from template")
	p.wantLog("three:v0.4.1", "v3.0.0", "v3.0.0 from template")

	inPorchPods.run(p.t, "delete", "functionconfig/three", "--timeout=1m")
	p.wantLog("three:v2.0.0", "", "v2.0.0 from template")
	p.wantLog("three:v0.4.1", "", "v0.4.1 from template")
}

func overridesTemplate(p porch) {
	p.push(p.t, "shaped:v1", logging("shaped"))
	inPorchPods.run(p.t, "create", "serviceaccount", "shaped")
	p.configure("shaped", "shaped", `podExecutor: {templateOverrides: {serviceAccountName: shaped, securityContext: {runAsUser: 4321},
  initContainer: {resources: {requests: {cpu: 7m}}}, container: {env: [{name: FROM, value: override}], resources: {limits: {memory: 99Mi}}}}}`)
	p.wantLog("shaped:v1", "", "shaped from override")

	pod := p.podsOf("shaped:v1")[0]
	function, installers := pod.Spec.Containers[0], pod.Spec.InitContainers
	got := fmt.Sprintln(pod.Labels["made-from"], pod.Spec.ServiceAccountName, *function.SecurityContext.RunAsUser,
		function.Resources.Limits.Memory(), len(installers), installers[0].Resources.Requests.Cpu())
	if want := "base shaped 4321 99Mi 1 7m\n"; got != want {
		p.t.Errorf("the pod has %q, want %q", got, want)
	}
}

func reportsBadConfigs(p porch) {
	p.configure("holder", "held", "binaryExecutor: {tags: [v1], path: set-team}")
	mentions(p.t, p.configure("rival", "held", "podExecutor: {}"), "image held", "FunctionConfig/holder")
	mentions(p.t, p.configure("escaping", "escaping", "binaryExecutor: {tags: [v1], path: /usr/local/bin/fnfleet}"), "spec.binaryExecutor.path")
	mentions(p.t, p.configure("undecodable", "undecodable", "podExecutor: {timeToLive: soon}"), "soon")
	p.wantCode("held:v1", "", codes.Internal, "team")

	inPorchPods.run(p.t, "delete", "functionconfigs", "holder", "escaping", "undecodable", "--timeout=1m")
	await(p.t, "the rival has the image", func() bool { return p.field("rival", ".status.error") == "" })
}

func runsUnconfigured(p porch) {
	p.push(p.t, "plain:v1.0.0", logging("plain"))
	if got := p.wantLog(p.prefix+"/plain:v1.0.0", "", "plain from template"); got != porchInput {
		p.t.Errorf("the output was changed to %q", got)
	}
	p.wantCode("set-namespace:v0.4.1", "", codes.Unknown, "set-namespace") // no built-in stands in unasked
	for user, uid := range map[string]string{"": "0", "1234": "1234"} {
		p.push(p.t, "user:"+uid, imagekit.Spec{User: user, Entrypoint: []string{"sh", "-c", "cat; id -u >&2"}})
		p.wantLog("user:"+uid, "", uid+"\n")
	}
	p.wantCode("plain", "v9", codes.Unknown, "plain:v9")
	p.wantCode("plain", ">=2", codes.Unknown, ">=2")
	p.push(p.t, "broken:v1", imagekit.Spec{Entrypoint: []string{"/absent"}})
	p.wantCode("broken:v1", "", codes.Internal, "/absent")

	p.push(p.t, "unplaced:v1", logging("unplaced"))
	p.configure("unplaced", "unplaced", `podExecutor: {templateOverrides: {container: {resources: {requests: {cpu: "4000"}}}}}`)
	p.wantCode("unplaced:v1", "", codes.DeadlineExceeded, porchPodNamespace, "cpu")
}

func pullsWithCopiedSecret(p porch) {
	await(p.t, "the credentials are copied", func() bool {
		_, err := p.cluster.core.Secrets(porchPodNamespace).Get(p.ctx, "auth-secret", metav1.GetOptions{})
		return err == nil
	})
	private, _ := p.pushTo(p.t, p.private, logging("private"))
	p.wantLog(private, "", "private from template")
}
