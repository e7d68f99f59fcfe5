//go:build e2e

package images

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/convert/functionrevision"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// The tests here act as Crossplane's package manager and function runner.

const crossplaneNamespace, crossplaneFixture = "crossplane-system", "e2e/images/testdata/crossplane.yaml"

var crossplaneScenarios = []scenario[kube]{
	{"a Crossplane Function, from install to uninstall", followsRevisions},
	{"a bad revision shows in its condition and disturbs no other", reportsBadRevisions},
	{"twenty installed Functions hold no pod", holdsNoPods},
}

// installCrossplane comes before the fleet, as in docs/crossplane-runtime.md.
func (c *cluster) installCrossplane(tb testing.TB) {
	tb.Helper()
	kubectl.run(tb, "apply", "-f", crossplaneFixture)
	tb.Cleanup(func() { _, _ = kubectl.try("", "delete", "--wait=false", "-f", crossplaneFixture) })
	c.authority = testkit.Must(certs.Derive(rand.Text()))
	_, err := c.core.Secrets(crossplaneNamespace).Create(tb.Context(), rootSecret(c.authority), metav1.CreateOptions{})
	testkit.Check(tb, err)
}

func rootSecret(a certs.Authority) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "crossplane-root-ca"}, Data: certs.Files{
		certs.CertFile: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Leaf.Raw}),
		certs.KeyFile:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(a.PrivateKey))}),
	}}
}

// installed is a Function with a spec for the fleet.
func installed(name, annotation string) string {
	return fmt.Sprintf("---\n{apiVersion: pkg.crossplane.io/v1, kind: Function, metadata: {name: %s, annotations: {fnfleet.dev/spec: %q}}, spec: {}}\n", name, annotation)
}

// revision is named FUNCTION-NUMBER.
func revision(function string, number int, state, image string) string {
	return fmt.Sprintf("---\n{apiVersion: pkg.crossplane.io/v1, kind: FunctionRevision, metadata: {name: %[1]s-%[2]d, labels: {pkg.crossplane.io/package: %[1]s}},"+
		" spec: {revision: %[2]d, desiredState: %[3]s, image: %[4]q}}\n", function, number, state, image)
}

// verify is what Crossplane does once it has read the revisions' packages.
func (k kube) verify(names ...string) {
	k.t.Helper()
	var statuses strings.Builder
	for _, name := range names {
		fmt.Fprintf(&statuses, "---\n{apiVersion: pkg.crossplane.io/v1, kind: FunctionRevision, metadata: {name: %s}, status: {conditions: [{type: RevisionHealthy, status: 'True'}]}}\n", name)
	}
	kubectl.feed(k.t, statuses.String(), "apply", "--server-side", "--subresource=status", "-f=-")
}

// awaitRuntime waits until a revision's condition has a reason, and returns the message and the endpoint.
func (k kube) awaitRuntime(name, reason string) (message, endpoint string) {
	k.t.Helper()
	await(k.t, name+" has the runtime condition "+reason, func() bool {
		var r functionrevision.Revision
		testkit.Check(k.t, json.Unmarshal([]byte(kubectl.run(k.t, "get", "functionrevision", name, "-o=json")), &r))
		condition := meta.FindStatusCondition(r.Status.Conditions, "RuntimeHealthy")
		if condition == nil || condition.Reason != reason {
			return false
		}
		message, endpoint = condition.Message, r.Status.Endpoint
		return true
	})
	return message, endpoint
}

// runner dials an endpoint as Crossplane does, but finds its Service without the cluster's DNS.
func (k kube) runner(endpoint string, a certs.Authority) func() (says string, err error) {
	k.t.Helper()
	host, port, err := net.SplitHostPort(strings.TrimPrefix(endpoint, "dns:///"))
	testkit.Check(k.t, err)
	labels := strings.Split(host, ".")
	service, err := k.cluster.core.Services(labels[1]).Get(k.ctx, labels[0], metav1.GetOptions{})
	testkit.Check(k.t, err)
	files := testkit.Must(a.Issue(x509.ExtKeyUsageClientAuth))
	files[certs.CAFile] = rootSecret(k.cluster.authority).Data[certs.CertFile]
	conn := testkit.Must(grpc.NewClient(net.JoinHostPort(service.Spec.ClusterIP, port), grpc.WithNoProxy(), grpc.WithAuthority(host),
		grpc.WithTransportCredentials(credentials.NewTLS(testkit.Must(files.Client())))))
	k.t.Cleanup(func() { _ = conn.Close() })
	return func() (string, error) {
		resp, err := fnpb.NewFunctionRunnerServiceClient(conn).RunFunction(k.ctx, &fnpb.RunFunctionRequest{}, grpc.WaitForReady(true))
		return says(resp), err
	}
}

func (k kube) wantSaid(run func() (string, error), want string) {
	k.t.Helper()
	if got, err := run(); err != nil || got != want {
		k.t.Fatalf("got %q and %v, want %q", got, err, want)
	}
}

func followsRevisions(k kube) {
	k.push(k.t, "composed:v1", composing("one"))
	k.push(k.t, "composed:v2", composing("two"))
	k.apply(installed("composed", "pods: {idleTimeout: 1s}") + revision("composed", 1, "Active", k.prefix+"/composed:v1"))
	if _, endpoint := k.awaitRuntime("composed-1", "Pending"); endpoint != "dns:///composed.fnfleet-system.svc:9443" {
		k.t.Fatalf("the endpoint is %q", endpoint)
	}
	k.refused("composed", codes.NotFound) // Crossplane may yet refuse its signature
	k.verify("composed-1")
	_, endpoint := k.awaitRuntime("composed-1", "Ready")
	run := k.runner(endpoint, k.cluster.authority)

	for range 2 {
		k.awaitPods("composed", 0)
		k.wantSaid(run, "one")
	}
	_, err := k.runner(endpoint, testkit.Must(certs.Derive("another")))()
	if status.Code(err) != codes.Unauthenticated {
		k.t.Errorf("a caller of another authority got %v", err)
	}

	// Each step of an upgrade has taken effect before the next, so that calls meet them all.
	k.apply(installed("composed", ""))
	stop := k.repeat("composed", run, "one", "two")
	k.apply(revision("composed", 1, "Inactive", k.prefix+"/composed:v1") + revision("composed", 2, "Inactive", k.prefix+"/composed:v2"))
	kubectl.run(k.t, "wait", "functionrevision/composed-2", "--timeout=2m", "--for=jsonpath={.status.endpoint}="+endpoint)
	k.wantSaid(run, "one")
	k.apply(revision("composed", 2, "Active", k.prefix+"/composed:v2"))
	k.awaitRuntime("composed-2", "Pending")
	k.wantSaid(run, "one")
	k.verify("composed-2")
	k.awaitRuntime("composed-2", "Ready")
	await(k.t, "the new revision answers", func() bool { got, _ := run(); return got == "two" })
	k.awaitPods("composed", 1)
	stop()

	kubectl.run(k.t, "delete", "functions.pkg.crossplane.io", "composed")
	k.awaitPods("composed", 0)
	k.refused("composed", codes.NotFound)
	await(k.t, "its Service has gone", func() bool { return inSystem.run(k.t, "get", "service/composed", "--ignore-not-found") == "" })
}

func reportsBadRevisions(k kube) {
	image := k.push(k.t, "well:v1", composing("well"))
	objects, names := "", []string{"well-1"}
	faults := []struct{ name, annotation, image, reason, words string }{
		{"imageless", "", "", "Invalid", "has no image"},
		{"unpushed", "", k.prefix + "/unpushed:v1", fnfleetv1.ReasonImageNotFound, "unpushed"},
		{"misspelt", "pods: {mni: 1}", image, "Invalid", "spec.pods.mni"},
		{"redis", "", image, "Invalid", "another Service"},
		{"with.dot", "", image, "Invalid", "cannot be a Service's"},
		{"crashing", "{args: [--absent], pods: {min: 1}}", image, fnfleetv1.ReasonPodStartFailed, "-absent"},
	}
	for _, f := range faults {
		objects, names = objects+installed(f.name, f.annotation)+revision(f.name, 1, "Active", f.image), append(names, f.name+"-1")
	}
	k.apply(objects + installed("well", "") + revision("well", 1, "Active", image))
	k.verify(names...)
	for _, f := range faults {
		message, _ := k.awaitRuntime(f.name+"-1", f.reason)
		mentions(k.t, message, f.words)
	}
	_, endpoint := k.awaitRuntime("imageless-1", "Invalid")
	_, err := k.runner(endpoint, k.cluster.authority)()
	mentions(k.t, status.Convert(err).Message(), "imageless", "RuntimeHealthy")

	// A bad edit takes nothing away.
	k.awaitRuntime("well-1", "Ready")
	k.apply(installed("well", "timeout: soon"))
	message, endpoint := k.awaitRuntime("well-1", "Invalid")
	mentions(k.t, message, "spec.timeout", "last valid spec")
	k.wantSaid(k.runner(endpoint, k.cluster.authority), "well")
}

func holdsNoPods(k kube) {
	image := k.push(k.t, "idle:v1", composing("idle"))
	var objects string
	var names []string
	for i := range 20 {
		name := fmt.Sprint("idle", i)
		objects, names = objects+installed(name, "")+revision(name, 1, "Active", image), append(names, name+"-1")
	}
	k.apply(objects)
	k.verify(names...)
	kubectl.run(k.t, append([]string{"wait", "functionrevisions", "--timeout=2m", "--for=condition=RuntimeHealthy"}, names...)...)
	for pod, function := range k.pods(k.t) {
		if strings.HasPrefix(function, "idle") && function != "idle" {
			k.t.Errorf("%s has the pod %s", function, pod)
		}
	}
}

// followsAuthority cannot run beside the others, whose callers it would lock out.
func followsAuthority(k kube) {
	k.apply(installed("renewed", "") + revision("renewed", 1, "Active", k.push(k.t, "renewed:v1", composing("renewed"))))
	k.verify("renewed-1")
	k.cluster.authority = testkit.Must(certs.Derive(rand.Text()))
	_, err := k.cluster.core.Secrets(crossplaneNamespace).Update(k.ctx, rootSecret(k.cluster.authority), metav1.UpdateOptions{})
	testkit.Check(k.t, err)
	_, endpoint := k.awaitRuntime("renewed-1", "Ready")
	k.wantSaid(k.runner(endpoint, k.cluster.authority), "renewed")
}
