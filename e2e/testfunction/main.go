// Command testfunction is a Crossplane composition function that does what its input says. Like one built on
// Crossplane's SDK, it demands mutual TLS, takes 4 MiB, and ends at once on SIGTERM.
//
// Its response echoes the request's desired state, with the credentials as connection details. Its context
// has "says", from the variable SAYS, "pod", "method", "job", "attempt", and "run", which counts the calls of this process.
//
// Fields of the input:
//
//	ttl       the response's, as a duration
//	fatal     a fatal result with this message
//	error     an Unavailable status with this message
//	requires  a requirement of this name
//	gate      a file to wait for; a line is added to the file GATE.waiting first
//	pad       this many further bytes in the response
//	exit      log the request, and exit with this code
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
)

func main() {
	address := flag.String("address", ":9443", "listen here")
	insecure := flag.Bool("insecure", false, "serve plaintext")
	versions := flag.String("versions", "v1,v1beta1", "serve these")
	flag.Parse()

	var options []grpc.ServerOption
	if !*insecure {
		files, err := certs.ReadDir(os.Getenv("TLS_SERVER_CERTS_DIR"))
		config, invalid := files.Server()
		if err = cmp.Or(err, invalid); err != nil {
			log.Fatal(err)
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	f := &function{}
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(f.unknown))...)
	for version := range strings.SplitSeq(*versions, ",") {
		service := fnpb.FunctionRunnerService_ServiceDesc
		service.ServiceName = strings.Replace(service.ServiceName, "v1", version, 1)
		server.RegisterService(&service, f)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(listener))
}

type function struct {
	fnpb.UnimplementedFunctionRunnerServiceServer
	runs, misses atomic.Int64
}

// unknown counts the calls of a version that is not served, which the context shows as "misses".
func (f *function) unknown(_ any, stream grpc.ServerStream) error {
	if method, _ := grpc.MethodFromServerStream(stream); strings.HasSuffix(method, "/RunFunction") {
		f.misses.Add(1)
	}
	return status.Error(codes.Unimplemented, "unknown service")
}

func (f *function) RunFunction(ctx context.Context, req *fnpb.RunFunctionRequest) (*fnpb.RunFunctionResponse, error) {
	run, input := f.runs.Add(1), req.GetInput().GetFields()
	if gate := input["gate"].GetStringValue(); gate != "" {
		if err := await(ctx, gate); err != nil {
			return nil, err
		}
	}
	if code := input["exit"]; code != nil {
		log.Print(req)
		os.Exit(int(code.GetNumberValue()))
	}
	if message := input["error"].GetStringValue(); message != "" {
		return nil, status.Error(codes.Unavailable, message)
	}

	method, _ := grpc.Method(ctx)
	header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
	about, err := structpb.NewStruct(map[string]any{
		"says": os.Getenv("SAYS"), "pod": os.Getenv("FNFLEET_POD"), "method": method, "run": run, "misses": f.misses.Load(),
		"job": header("fnfleet-job-id"), "attempt": header("fnfleet-attempt"),
		"pad": strings.Repeat("x", int(input["pad"].GetNumberValue())),
	})
	resp := &fnpb.RunFunctionResponse{Meta: &fnpb.ResponseMeta{Tag: req.GetMeta().GetTag()}, Desired: req.GetDesired(), Context: about}
	for _, credential := range req.GetCredentials() {
		resp.Desired = &fnpb.State{Composite: &fnpb.Resource{ConnectionDetails: credential.GetCredentialData().GetData()}}
	}
	if ttl, err := time.ParseDuration(input["ttl"].GetStringValue()); err == nil {
		resp.Meta.Ttl = durationpb.New(ttl)
	}
	if message := input["fatal"].GetStringValue(); message != "" {
		resp.Results = []*fnpb.Result{{Severity: fnpb.Severity_SEVERITY_FATAL, Message: message}}
	}
	if name := input["requires"].GetStringValue(); name != "" {
		resp.Requirements = &fnpb.Requirements{Resources: map[string]*fnpb.Selector{name: {ApiVersion: "v1", Kind: "ConfigMap", MatchName: &name}}}
	}
	return resp, err
}

func await(ctx context.Context, gate string) error {
	waiting, err := os.OpenFile(gate+".waiting", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600) //nolint:gosec // the test names it
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(waiting, os.Getpid())
	_ = waiting.Close()
	for ctx.Err() == nil {
		if _, err := os.Stat(gate); err == nil {
			return nil
		}
		time.Sleep(5 * time.Millisecond)
	}
	return ctx.Err()
}
