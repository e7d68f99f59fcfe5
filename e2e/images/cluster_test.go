//go:build e2e

package images

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

const systemNamespace, functionNamespace = "fnfleet-system", "fnfleet-functions"

var (
	kubectl     = tool{args: []string{"kubectl"}}
	inSystem    = tool{args: []string{"kubectl", "--namespace", systemNamespace}}
	inFunctions = tool{args: []string{"kubectl", "--namespace", functionNamespace}}
)

// cluster is the shipped manifests, applied.
type cluster struct {
	*installation
	core              corev1client.CoreV1Interface
	image, redisImage string
	// authority is Crossplane's.
	authority certs.Authority
	// address is that of the dispatchers' Service, and web trusts their certificate.
	address, token string
	web            *http.Transport
}

// kube is one test's view of a cluster.
type kube struct {
	fleet
	cluster *cluster
}

func (c *cluster) inKube(tb testing.TB) kube {
	tb.Helper()
	tb.Cleanup(func() { explain(tb, inSystem) }) // later scenarios replace the roles, and their logs
	return kube{c.in(tb), c}
}

// newCluster prepares to install a fleet in the namespaces, which must not exist yet.
func newCluster(tb testing.TB, namespaces ...string) *cluster {
	tb.Helper()
	config := testkit.Must(clientcmd.BuildConfigFromFlags("", need(tb, "KUBECONFIG")))
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c := &cluster{core: corev1client.NewForConfigOrDie(config)}
	c.installation = &installation{outside: newOutside(tb), deployment: c}
	var existing string
	testkit.Within(tb, 2*time.Minute, time.Second, "an earlier test's namespaces are gone", func() bool {
		existing = kubectl.run(tb, append([]string{"get", "namespace", "--ignore-not-found"}, namespaces...)...)
		return !strings.Contains(existing, "Terminating")
	})
	if existing != "" {
		tb.Fatalf("this test installs and removes fnfleet, so it needs a cluster without these:\n%s", existing)
	}

	// The Dockerfile's image, made without Docker.
	c.image, c.redisImage = c.prefix+"/fnfleet", redisImage(tb, c.prefix)
	imagekit.Push(tb, c.image+":test", imagekit.Spec{
		Bare: true, User: "65532:65532", Env: []string{"PATH=/usr/local/bin"}, Entrypoint: []string{"fnfleet"},
		Programs: map[string]string{"/usr/local/bin/fnfleet": bin("fnfleet"), "/usr/local/bin/fnfleet-agent": bin("fnfleet-agent")},
	})
	provideVolume(tb)
	return c
}

// explain shows the pods and the roles' logs, if the test has failed.
func explain(tb testing.TB, system tool) {
	tb.Helper()
	if tb.Failed() {
		pods, _ := kubectl.try("", "get", "pods", "--all-namespaces")
		logs, _ := system.try("", "logs", "--selector=app.kubernetes.io/name=fnfleet", "--prefix", "--tail=100", "--max-log-requests=20")
		tb.Log(pods, "\n", logs)
	}
}

// install applies the overlay for Crossplane. With the fleet's CRD, that only adds to the usual fleet.
func install(tb testing.TB) *cluster {
	tb.Helper()
	c := newCluster(tb, systemNamespace, functionNamespace, crossplaneNamespace)
	c.installCrossplane(tb)
	overlay := c.overlay(tb, "manifests/overlays/crossplane", "manifests/crds")
	tb.Cleanup(func() {
		explain(tb, inSystem)
		_, _ = kubectl.try("", "delete", "--ignore-not-found", "-k", overlay)
	})
	kubectl.run(tb, "apply", "-k", overlay)
	awaitRollout(tb)
	c.enter(tb, systemNamespace, "dispatcher")
	return c
}

// enter connects to the dispatchers' Service as the first caller, with what the roles have put into their Secrets.
func (c *cluster) enter(tb testing.TB, namespace, service string) {
	tb.Helper()
	data := func(name string) map[string][]byte {
		return testkit.Must(c.core.Secrets(namespace).Get(tb.Context(), name, metav1.GetOptions{})).Data
	}
	config := testkit.Must(certs.Files{certs.CAFile: data("fnfleet-tls")[certs.CAFile]}.Client())
	config.ServerName = service + "." + namespace + ".svc"
	c.address = testkit.Must(c.core.Services(namespace).Get(tb.Context(), service, metav1.GetOptions{})).Spec.ClusterIP
	c.token, c.web = string(data("fnfleet-access")["token"]), &http.Transport{TLSClientConfig: config.Clone()}
	c.client = connect(tb, c.address+":9445", client.WithTLS(config), client.WithToken(c.token))
}

// get returns the body at a URL, on a connection that stays open.
func (c *cluster) get(tb testing.TB, url string) string {
	tb.Helper()
	req := testkit.Must(http.NewRequest(http.MethodGet, url, nil))
	req.Header.Set("Authorization", "Bearer "+c.token)
	resp, err := c.web.RoundTrip(req)
	testkit.Check(tb, err)
	defer func() { _ = resp.Body.Close() }()
	return string(testkit.Must(io.ReadAll(resp.Body)))
}

// provideVolume stands in for a storage provisioner, if the cluster has none.
func provideVolume(tb testing.TB) {
	tb.Helper()
	if kubectl.run(tb, "get", "storageclasses", "-o=name") != "" {
		return
	}
	dir, name := tb.TempDir(), unique("redis")
	testkit.Check(tb, os.Chmod(dir, 0o777))
	kubectl.feed(tb, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
		spec: {capacity: {storage: 4Gi}, accessModes: [ReadWriteOnce], hostPath: {path: %q}}}`, name, dir), "apply", "-f=-")
	tb.Cleanup(func() { _, _ = kubectl.try("", "delete", "persistentvolume", name) })
}

// overlay writes what a user would over folders of the manifests: images, registries and settings.
func (c *cluster) overlay(tb testing.TB, bases ...string) string {
	tb.Helper()
	dir := tb.TempDir()
	write(tb, filepath.Join(dir, "ca.pem"), c.trusted.ca)
	write(tb, filepath.Join(dir, ".dockerconfigjson"), c.dockerConfig())
	resources, components := []string{}, []string{}
	for _, base := range bases {
		if path := testkit.Must(filepath.Rel(dir, filepath.Join(root, base))); strings.Contains(base, "/components/") {
			components = append(components, path)
		} else {
			resources = append(resources, path)
		}
	}
	settings := append(c.settings(), "FNFLEET_REGISTRY_CA=/etc/fnfleet/ca.pem", "FNFLEET_IMAGE_PULL_SECRET=pull")
	write(tb, filepath.Join(dir, "kustomization.yaml"), fmt.Sprintf(`
resources: %s
components: %s
images: [{name: fnfleet, newName: %q, newTag: test}, {name: redis, newName: %q}]
configMapGenerator:
  - {name: fnfleet, namespace: fnfleet-system, behavior: merge, literals: %s}
  - {name: ca, namespace: fnfleet-system, files: [ca.pem]}
secretGenerator:
  - {name: pull, namespace: fnfleet-functions, type: kubernetes.io/dockerconfigjson, files: [.dockerconfigjson], options: {disableNameSuffixHash: true}}
patches:
  - target: {kind: Deployment}
    patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: any}, spec: {template: {spec: {
        hostAliases: [{ip: %q, hostnames: [localhost]}], volumes: [{name: ca, configMap: {name: ca}}],
        containers: [{name: fnfleet, volumeMounts: [{name: ca, mountPath: /etc/fnfleet}]}]}}}}
`, testkit.Must(json.Marshal(resources)), testkit.Must(json.Marshal(components)), c.image, c.redisImage[:strings.LastIndex(c.redisImage, ":")], testkit.Must(json.Marshal(settings)), c.host))
	return dir
}

// awaitRollout returns once each role has two ready pods and no other.
func awaitRollout(tb testing.TB) {
	tb.Helper()
	inSystem.run(tb, "rollout", "status", "deployments", "--timeout=3m")
	await(tb, "the old pods have gone", func() bool {
		return len(strings.Fields(inSystem.run(tb, "get", "pods", "--selector=app.kubernetes.io/name=fnfleet", "-o=name"))) == 6
	})
}

func (c *cluster) list(tb testing.TB, namespace, selector string) []corev1.Pod {
	tb.Helper()
	list, err := c.core.Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
	testkit.Check(tb, err)
	return list.Items
}

// object returns the Kubernetes pod of one of the fleet's.
func (c *cluster) object(tb testing.TB, pod string) corev1.Pod {
	tb.Helper()
	found := c.list(tb, functionNamespace, backend.LabelPod+"="+pod)
	if len(found) != 1 {
		tb.Fatalf("%d pods are labelled %s", len(found), pod)
	}
	return found[0]
}

// awaitSpares waits until there are two spare pods, both ready, and returns their names.
func (c *cluster) awaitSpares(tb testing.TB) (names []string) {
	tb.Helper()
	await(tb, "two spares are ready", func() bool {
		spares := c.list(tb, functionNamespace, "fnfleet.dev/spare")
		names = nil
		for _, pod := range spares {
			if pod.DeletionTimestamp == nil && len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].Ready {
				names = append(names, pod.Name)
			}
		}
		return len(spares) == 2 && len(names) == 2
	})
	return names
}

func (c *cluster) pods(tb testing.TB) map[string]string {
	tb.Helper()
	pods := map[string]string{}
	for _, pod := range c.list(tb, functionNamespace, backend.LabelPod) {
		pods[pod.Labels[backend.LabelPod]] = pod.Annotations[backend.LabelFunction]
	}
	return pods
}

func (c *cluster) kill(tb testing.TB, pod string) {
	tb.Helper()
	inFunctions.run(tb, "delete", "pod", "--wait=false", "--selector", backend.LabelPod+"="+pod)
}

func (c *cluster) redis(tb testing.TB, command ...string) string {
	tb.Helper()
	return inSystem.run(tb, append([]string{"exec", "redis-0", "--", "redis-cli", "-e"}, command...)...)
}

func (c *cluster) restartRoles(tb testing.TB) {
	tb.Helper()
	inSystem.run(tb, "rollout", "restart", "deployments")
	awaitRollout(tb)
}
