//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// This file holds what tests need to call as Crossplane does.

// input is what testfunction is to do.
type input = map[string]any

// compose defines testfunction with flags. It says its name. Each of fields is a line of its spec.
func (c *cluster) compose(name, flags string, fields ...string) {
	c.t.Helper()
	command := testkit.Must(json.Marshal(append([]string{bin("testfunction")}, strings.Fields(flags)...)))
	fields = append(fields, "protocol: crossplane", fmt.Sprintf("command: %s", command), "env: [{name: SAYS, value: "+name+"}]")
	c.apply(header(name) + "  " + strings.Join(fields, "\n  "))
}

// request has the same tag whatever it holds, as Crossplane's do between rounds of requirements.
func request(in input) *fnpb.RunFunctionRequest {
	return &fnpb.RunFunctionRequest{Meta: &fnpb.RequestMeta{Tag: "tag"}, Input: testkit.Must(structpb.NewStruct(in))}
}

// about returns a field of the context in which testfunction describes itself.
func about(resp *fnpb.RunFunctionResponse, field string) string {
	return fmt.Sprint(resp.GetContext().GetFields()[field].AsInterface())
}

// caller waits for a ready connection, as Crossplane does.
type caller struct {
	*cluster
	*grpc.ClientConn
	// function is sent as metadata, unless it is empty.
	function string
}

// dialAs uses TLS if it has files.
func (c *cluster) dialAs(files certs.Files, address, authority string) caller {
	creds := insecure.NewCredentials()
	if files != nil {
		creds = credentials.NewTLS(testkit.Must(files.Client()))
	}
	conn := testkit.Must(grpc.NewClient(address, grpc.WithTransportCredentials(creds), grpc.WithAuthority(authority), grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
	c.t.Cleanup(func() { _ = conn.Close() })
	return caller{cluster: c, ClientConn: conn}
}

// callerOf calls a function on the first dispatcher's main port.
func (c *cluster) callerOf(function string) caller {
	to := c.dialAs(nil, c.dispatchers[0].grpc, "")
	to.function = function
	return to
}

func (c caller) send(version string, req *fnpb.RunFunctionRequest) (*fnpb.RunFunctionResponse, error) {
	ctx, resp := c.ctx, &fnpb.RunFunctionResponse{}
	if c.function != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "fnfleet-function", c.function)
	}
	return resp, c.Invoke(ctx, "/apiextensions.fn.proto."+version+".FunctionRunnerService/RunFunction", req, resp)
}

func (c caller) fail(in input) error {
	_, err := c.send("v1", request(in))
	return err
}

func (c caller) answer(req *fnpb.RunFunctionRequest) *fnpb.RunFunctionResponse {
	c.t.Helper()
	resp, err := c.send("v1", req)
	testkit.Check(c.t, err)
	return resp
}

// ask returns a field of the answer to an input.
func (c caller) ask(in input, field string) string {
	c.t.Helper()
	return about(c.answer(request(in)), field)
}

func (c *cluster) equal(what, got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("%s is %q, want %q", what, got, want)
	}
}

// authority issues certificates.
type authority struct{ certs.Authority }

func newAuthority() authority { return authority{testkit.Must(certs.Derive(rand.Text()))} }

func (a authority) client() certs.Files { return testkit.Must(a.Issue(x509.ExtKeyUsageClientAuth)) }

func (a authority) server(names ...string) certs.Files {
	return testkit.Must(a.Issue(x509.ExtKeyUsageServerAuth, names...))
}

// folder writes files to a folder of the test's, and returns its path.
func (c *cluster) folder(name string, files certs.Files) string {
	testkit.Check(c.t, os.MkdirAll(c.path(name), 0o700))
	for file, content := range files {
		c.write(filepath.Join(name, file), string(content))
	}
	return c.path(name)
}

func (c *cluster) metrics(n *node) string { return c.request(n, "GET /metrics", "").body }
