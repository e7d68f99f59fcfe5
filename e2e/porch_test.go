//go:build e2e

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (c *cluster) connect() *grpc.ClientConn {
	conn := testkit.Must(grpc.NewClient(c.dispatchers[0].grpc, grpc.WithTransportCredentials(insecure.NewCredentials())))
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

const resourceList = `apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
  - {apiVersion: v1,   kind: Service, metadata: {name: web, namespace: old}} # odd spacing
functionConfig: {apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {namespace: new}}
results: [{severity: error, message: only the exit code fails a call}]
`

func TestPorchProtocol(t *testing.T) {
	c := newCluster(t).start("FNFLEET_MAX_PAYLOAD=4KiB")
	conn := c.connect()
	c.define("echo", "cat; echo note >&2", "protocol: krm", "matches: [{image: example.com/echo, versions: ^2}]")
	c.define("validate", failingKRM, "protocol: krm")
	c.define("garbage", "echo plain words; echo oops >&2", "protocol: krm")
	c.define("flood", "yes")
	c.define("gated", blockUntilReleased, "pods: {min: 1}")
	c.apply(header("missing") + "  command: [no-such-program]")

	for _, name := range [][]string{{"example.com/echo:v2.1"}, {"example.com/echo:v1", "v2.0.3"}} {
		reply, err := testkit.Evaluate(c.ctx, conn, append([]string{resourceList}, name...)...)
		if err != nil || reply[1] != resourceList || reply[2] != "note\n" {
			t.Errorf("%v: got %v, %v", name, reply, err)
		}
	}
	reply, err := testkit.Evaluate(c.ctx, conn, resourceList, "ghcr.io/kptdev/krm-functions-catalog/set-namespace:v0.4.1")
	testkit.Check(t, err)
	c.mentions(reply[1], "name: web, namespace: new")

	for _, tc := range []struct {
		input, image string
		code         codes.Code
		words        []string
	}{
		{"", "validate", codes.Internal, []string{`"validate"`, "bad replicas", "replicas must be positive"}},
		{"", "garbage", codes.Internal, []string{`"garbage"`, "not a ResourceList", "oops"}},
		{"", "missing", codes.Internal, []string{"no-such-program"}},
		{"", "flood", codes.ResourceExhausted, []string{"4.0 KiB"}},
		{strings.Repeat("x", 4097), "echo", codes.ResourceExhausted, []string{"4097", "4096"}},
		{"", "example.com/echo:v1", codes.NotFound, []string{"example.com/echo:v1"}},
	} {
		_, err := testkit.Evaluate(c.ctx, conn, tc.input, tc.image)
		c.refused(err, tc.code, tc.words...)
	}

	c.awaitPods("gated", 1)
	ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
	defer cancel()
	_, err = testkit.Evaluate(ctx, conn, "slow", "gated")
	c.refused(err, codes.DeadlineExceeded)
	c.awaitDeath(c.runs(1)[0].pid)
}

func TestHealthAndReflection(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	conn := c.connect()
	stream := testkit.Must(reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(c.ctx))
	testkit.Check(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	services := testkit.Must(stream.Recv()).GetListServicesResponse().GetService()

	for _, name := range []string{"", "fnfleet.v1.Jobs", "evaluator.FunctionEvaluator"} {
		health, err := healthpb.NewHealthClient(conn).Check(c.ctx, &healthpb.HealthCheckRequest{Service: name})
		if health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			t.Errorf("service %q: %v, %v", name, health, err)
		}
		if name != "" && !slices.ContainsFunc(services, func(s *reflectionpb.ServiceResponse) bool { return s.GetName() == name }) {
			t.Errorf("reflection lacks %s", name)
		}
	}
}
