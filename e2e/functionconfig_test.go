//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func functionConfig(name string, fields ...string) string {
	return "---\napiVersion: config.porch.kpt.dev/v1alpha1\nkind: FunctionConfig\nmetadata: {name: " + name + "}\nspec:\n  " + strings.Join(fields, "\n  ") + "\n"
}

// withBinaries gives the cluster a functions folder, whose program "echo" returns its input and logs "binary".
func (c *cluster) withBinaries() *cluster {
	testkit.Check(c.t, os.Mkdir(c.path("functions"), 0o755))
	c.write("functions/echo", "#!/bin/sh\ncat; printf binary >&2\n")
	c.env = append(c.env, "FNFLEET_FUNCTIONS="+c.path("functions"), "FNFLEET_DEFAULT_IMAGE_PREFIX=example.com/catalog")
	return c
}

func TestFunctionConfigsFromFiles(t *testing.T) {
	c := newCluster(t).withBinaries()
	setNamespace := functionConfig("set-namespace", "image: set-namespace", `prefixes: [""]`,
		"goExecutor: {tags: [v0.4.1]}", "binaryExecutor: {tags: [v0.4.1, v0.3.0], path: echo}")
	path := c.write("configs.yaml", setNamespace+functionConfig("echo", "image: echo", `prefixes: [""]`, "binaryExecutor: {tags: [v1.2.0], path: echo}"))
	conn := c.startSized(1, 1, 1, "FNFLEET_CONFIG="+path, "FNFLEET_ALLOW_COMMANDS=false").connect()

	for _, tc := range []struct {
		image, tag string
		binary     bool
	}{
		{"set-namespace:v0.4.1", "", false},
		{"example.com/catalog/set-namespace", "~0.4", true},
		{"example.com/catalog/set-namespace", "v0.4.1", false},
		{"set-namespace:v0.4.1", "<0.4", true},
		{"set-namespace@sha256:" + strings.Repeat("ab", 32), "v0.3", true},
		{"echo:v1.2.0", "", true},
		{"echo:ignored", ">=1 <2", true},
	} {
		reply, err := testkit.Evaluate(c.ctx, conn, resourceList, tc.image, tc.tag)
		if err != nil || (reply[2] == "binary") != tc.binary || (reply[1] == resourceList) != tc.binary {
			t.Errorf("%+v: got %v, %v", tc, reply, err)
		}
	}

	// The built-in's failure is the answer, although the binary is listed for that tag too.
	_, err := testkit.Evaluate(c.ctx, conn, "{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: []}", "set-namespace:v0.4.1")
	c.refused(err, codes.Internal, "namespace")
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "echo:v1.2")
	c.refused(err, codes.NotFound, "echo:v1.2", "v1.2.0")
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "echo", "not a tag!")
	c.refused(err, codes.Unknown, "not a tag!")

	testkit.Check(t, os.Rename(c.write("next", setNamespace), path))
	testkit.Eventually(t, "the binary is no longer mapped", func() bool {
		_, err := testkit.Evaluate(c.ctx, conn, resourceList, "echo:v1.2.0")
		return status.Code(err) == codes.NotFound
	})
}

func TestFunctionConfigsThroughTheAPI(t *testing.T) {
	c := newCluster(t).withBinaries().startSized(1, 1, 1)
	conn := c.connect()
	c.apply(functionConfig("first", "image: echo", "binaryExecutor: {tags: [v1], path: echo}"))
	_, err := testkit.Evaluate(c.ctx, conn, resourceList, "echo:v1")
	testkit.Check(t, err)

	_, err = c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: functionConfig("second", "image: echo", "podExecutor: {}")})
	c.refused(err, codes.FailedPrecondition, "image echo", "FunctionConfig/first")

	_, err = c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "echo.exec"})
	c.refused(err, codes.FailedPrecondition, "part of FunctionConfig/first")
	testkit.Must(c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "first"}))
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "echo:v1")
	c.refused(err, codes.NotFound)
}

func TestABinaryStaysInItsFolder(t *testing.T) {
	c := newCluster(t).withBinaries().startSized(1, 1, 1)
	conn := c.connect()
	testkit.Check(t, os.Symlink(c.write("outside", "#!/bin/sh\ntouch $0.ran; cat\n"), c.path("functions/out")))
	testkit.Check(t, os.Symlink("echo", c.path("functions/in")))
	for _, name := range []string{"in", "out", "missing"} {
		c.apply(functionConfig(name, "image: "+name, "binaryExecutor: {tags: [v1], path: "+name+"}"))
	}

	_, err := testkit.Evaluate(c.ctx, conn, resourceList, "in:v1")
	testkit.Check(t, err)
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "missing:v1")
	c.refused(err, codes.Internal, "functions/missing", "no such file")
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "out:v1")
	c.refused(err, codes.Internal, "leads out of the folder")
	if _, err := os.Stat(c.path("outside.ran")); err == nil {
		t.Error("the program outside ran")
	}
}

func TestTheRunnersFlags(t *testing.T) {
	c := newCluster(t).withBinaries()
	config := c.write("configs.yaml", functionConfig("echo", "image: echo", "binaryExecutor: {tags: [v1], path: echo}"))
	c.dispatchers = []*node{launch(t, append(c.env, "WRAPPER_SERVER_IMAGE=example.com/wrapper"), "dev", "--config", config,
		"--port=0", "--disable-runtimes=pod", "--log-level=2", "--default-image-prefix=example.com/catalog", "--functions="+c.path("functions"),
		"--warm-up-pod-cache=true", "--pod-namespace=porch-fn-system", "--pod-ttl=30m", "--scan-interval=1m", "--max-request-body-size=1000",
		"--max-waitlist-length=1", "--max-parallel-pods-per-function=2", "--max-grpc-retries=0", "--enable-private-registries=false",
		"--registry-auth-secret-path=/none", "--registry-auth-secret-name=auth", "--enable-private-registries-tls=false", "--tls-secret-path=/none",
	).awaitReady(t)}
	conn := c.connect()

	_, err := testkit.Evaluate(c.ctx, conn, resourceList, "echo:v1")
	testkit.Check(t, err)
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "echo:v2")
	c.refused(err, codes.NotFound)

	// The limit is on a whole message. Here the request has 12 bytes besides its input, and the response 11.
	padded := func(size int) string { return resourceList + strings.Repeat("#", size-len(resourceList)) }
	_, err = testkit.Evaluate(c.ctx, conn, padded(988), "echo:v1")
	testkit.Check(t, err)
	_, err = testkit.Evaluate(c.ctx, conn, padded(989), "echo:v1")
	c.refused(err, codes.ResourceExhausted, "received message", "1001 vs. 1000")
	c.fleet = testkit.Must(client.New(c.dispatchers[0].grpc, client.WithToken(string(testkit.Must(os.ReadFile(c.dispatchers[0].tokenFile()))))))
	defer func() { _ = c.fleet.Close() }()
	c.define("chatty", "cat; head -c 700 /dev/zero >&2", "protocol: krm")
	_, err = testkit.Evaluate(c.ctx, conn, resourceList, "chatty")
	c.refused(err, codes.ResourceExhausted, "send message", "vs. 1000")
}

func TestALongLogIsWholeAndCountsTowardsTheLimit(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 0, "FNFLEET_MAX_REQUEST_BODY_SIZE=200000")
	conn := c.connect()
	c.define("long", "cat; head -c 150000 /dev/zero >&2", "protocol: krm")
	c.define("longer", "cat; head -c 250000 /dev/zero >&2", "protocol: krm")

	if reply, err := testkit.Evaluate(c.ctx, conn, resourceList, "long"); err != nil || reply[2] != string(make([]byte, 150_000)) {
		t.Errorf("got a log of %d bytes and %v, want all 150000", len(reply[2]), err)
	}
	_, err := testkit.Evaluate(c.ctx, conn, resourceList, "longer")
	c.refused(err, codes.ResourceExhausted, fmt.Sprintf("(%d vs. 200000)", 250_000+len(resourceList)+7))
}

func TestTwoNamespacesAreRefused(t *testing.T) {
	newCluster(t).fails(2, "worker --backend kubernetes --namespace one --pod-namespace two", "one", "two", "give only one")
}
