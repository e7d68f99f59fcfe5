package calls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpccredentials "google.golang.org/grpc/credentials"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// serve runs a gRPC server until the test ends, and returns its address.
func serve(t *testing.T, service fnfleetv1.JobsServer, options ...grpc.ServerOption) string {
	t.Helper()
	listener, server := testkit.Must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer(options...)
	fnfleetv1.RegisterJobsServer(server, service)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func wantError(t *testing.T, err error, exitCode int, parts ...string) {
	t.Helper()
	if problem.ExitCode(err) != exitCode {
		t.Fatalf("got %v with the exit code %d, want %d", err, problem.ExitCode(err), exitCode)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

func TestEachOfGRPCsFailuresIsExplained(t *testing.T) {
	files := testkit.Must(testkit.Must(certs.Derive("test")).Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1"))
	pair, authority := testkit.Must(files.Pair()), testkit.Must(files.Authorities())
	plain := serve(t, fnfleetv1.UnimplementedJobsServer{}, grpc.MaxRecvMsgSize(8))
	secure := serve(t, fnfleetv1.UnimplementedJobsServer{}, grpc.Creds(grpccredentials.NewServerTLSFromCert(&pair)))
	web, secureWeb := httptest.NewServer(http.NotFoundHandler()), httptest.NewUnstartedServer(http.NotFoundHandler())
	t.Cleanup(web.Close)
	secureWeb.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{}}
	secureWeb.StartTLS()
	t.Cleanup(secureWeb.Close)
	afterExpiry := func() time.Time { return pair.Leaf.NotAfter.Add(time.Hour) }

	// These are in the order of the table.
	cases := []struct {
		server   string
		tls      *tls.Config
		exitCode int
		says     string
	}{
		{plain, nil, problem.ExitUsage, "over the fleet's payload limit"},
		{secure, &tls.Config{RootCAs: x509.NewCertPool()}, problem.ExitUsage, secure + " is from an unknown authority"},
		{secure, &tls.Config{RootCAs: authority, Time: afterExpiry}, problem.ExitFleet, secure + ": certificate has expired"},
		{secure, &tls.Config{RootCAs: authority, ServerName: "other.test"}, problem.ExitUsage, "other.test"},
		{plain, &tls.Config{RootCAs: authority}, problem.ExitUsage, "does not use TLS"},
		{secureWeb.Listener.Addr().String(), &tls.Config{RootCAs: authority}, problem.ExitUsage, "not gRPC"},
		{web.Listener.Addr().String(), nil, problem.ExitFleet, "plain HTTP"},
	}
	for i, row := range grpcFailures {
		t.Run(row.text, func(t *testing.T) {
			var options []grpc.DialOption
			if cases[i].tls != nil {
				options = append(options, client.WithTLS(cases[i].tls))
			}
			fleet := testkit.Must(client.New(cases[i].server, options...))
			defer func() { _ = fleet.Close() }()
			_, err := fleet.Submit(t.Context(), "longer than the limit", nil)
			wantError(t, explainStatus(cases[i].server, err), cases[i].exitCode, cases[i].says, row.fix)
		})
	}
}

// strictFleet refuses every caller.
type strictFleet struct {
	fnfleetv1.UnimplementedJobsServer
}

func (strictFleet) Get(context.Context, *fnfleetv1.GetRequest) (*fnfleetv1.GetResponse, error) {
	return nil, problem.Errorf(problem.Unauthenticated, "not admitted").WithFix("the server's advice")
}

func TestOnlyACallerWithNoCredentialsIsToldTheFlags(t *testing.T) {
	server := serve(t, strictFleet{})
	for token, want := range map[string]string{"": "not admitted; set FNFLEET_TOKEN", access.NewToken(): "not admitted; the server's advice"} {
		r := &remote{server: server, credentials: credentials{token: token}}
		wantError(t, r.call(func(fleet *client.Client) error {
			_, err := fleet.Get(t.Context(), "id")
			return err
		}), problem.ExitUsage, want)
	}
}

func TestTheCommandsOwnErrorsAreNotTakenForGRPCs(t *testing.T) {
	failed := &fnfleetv1.Job{
		State: fnfleetv1.JobState_JOB_STATE_FAILED, Error: &fnfleetv1.Error{Reason: fnfleetv1.ReasonFunctionFailed, Message: "no ALPN"},
	}
	for _, own := range []struct {
		err      error
		exitCode int
	}{
		{problem.OfJob(failed), problem.ExitFunction},
		{problem.Errorf(problem.Unavailable, "function shout: its pod did not start"), problem.ExitFleet},
		{refusalError(codes.ResourceExhausted, "", "the queue is full"), problem.ExitFleet},
		{refusalError(codes.Unavailable, "", "the dispatcher is stopping"), problem.ExitFleet},
	} {
		got := new(remote).explain(own.err)
		if got.Error() != own.err.Error() || problem.ExitCode(got) != own.exitCode {
			t.Errorf("got %q with the exit code %d, want %q with %d", got, problem.ExitCode(got), own.err, own.exitCode)
		}
	}
}
