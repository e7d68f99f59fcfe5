package remote

import (
	"net"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// hangingUp serves as a proxy with nothing behind it does. A linger of 0 resets each connection.
func hangingUp(t *testing.T, linger int) string {
	t.Helper()
	listener := testkit.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			_, _ = conn.SetLinger(linger), conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestAServerThatIsGoneIsNamedHoweverItWent(t *testing.T) {
	for how, address := range map[string]string{"refuses": testkit.FreeAddress(t), "resets": hangingUp(t, 0), "closes": hangingUp(t, -1)} {
		for _, tls := range []*v1alpha1.EndpointTLS{nil, {}} {
			endpoints := NewEndpoints(meter.New(prometheus.NewRegistry(), testkit.Log(t)))
			err := endpoints.Probe(t.Context(), &pool.Pool{Spec: pool.Spec{Endpoint: &pool.Endpoint{Target: address, TLS: tls}}})
			endpoints.Close()
			if err == nil || !problem.From(err).FixInSpec || !strings.Contains(err.Error(), "; start its server, or correct spec.endpoint") {
				t.Errorf("a port that %s, with TLS %v: got %v", how, tls != nil, err)
			}
		}
	}
}

func TestDialFailures(t *testing.T) {
	noAddress := manual.NewBuilderWithScheme("none")
	noAddress.InitialState(resolver.State{})
	roundRobin := grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`)
	plaintext, secure := insecure.NewCredentials(), credentials.NewTLS(nil)
	for name, c := range map[string]struct {
		target string
		creds  credentials.TransportCredentials
		want   string
	}{
		"no address":         {"none:///fn", plaintext, "its name has no address; " + fixAbsent},
		"no certificates":    {"passthrough:///" + hangingUp(t, -1), folderTLS{secure, t.TempDir()}, "; correct spec.tls, or the certificates"},
		"a hang-up":          {"passthrough:///" + hangingUp(t, -1), plaintext, "; if it runs and serves TLS, set spec.tls"},
		"a hang-up with TLS": {"passthrough:///" + hangingUp(t, -1), secure, "takes the client certificate in spec.tls.dir"},
		"a refusal":          {"passthrough:///" + testkit.FreeAddress(t), plaintext, "connection refused; " + fixAbsent},
	} {
		conn := testkit.Must(dial(c.target, c.creds, grpc.WithResolvers(noAddress), roundRobin))
		err := conn.Probe(t.Context())
		testkit.Check(t, conn.Close())
		if err == nil {
			t.Fatalf("%s: the probe succeeded", name)
		}
		cause, fix := explainDial(err.Error(), c.creds.Info().SecurityProtocol == "tls")
		if got := cause + "; " + fix; !strings.HasSuffix(got, c.want) || strings.Contains(got, "transport:") {
			t.Errorf("%s: got %q, want it to end in %q", name, got, c.want)
		}
	}
}

func TestOnlyAFailureOfTLSIsBlamedOnIt(t *testing.T) {
	for cause, blamed := range map[string]bool{
		"tls: failed to verify certificate: x509: certificate signed by unknown authority": true,
		"remote error: tls: certificate required":                                          true,
		"spec.tls.dir: /absent is not a folder":                                            true,
		"lookup function-mtls.prod on 127.0.0.1:53: server misbehaving":                    false,
		"lookup function-tls: i/o timeout":                                                 false,
		"127.0.0.1:9443: connect: connection reset by peer":                                false,
	} {
		if _, got := explainDial(cause, true); strings.HasPrefix(got, "correct spec.tls") != blamed {
			t.Errorf("%s: got the advice %q", cause, got)
		}
	}
}
