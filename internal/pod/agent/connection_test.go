package agent_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Pods outlive upgrades, so these never change.
const (
	agentName   = "agent.fnfleet.invalid"
	agentSecret = agentName + " " + token
)

func issue(secret string, usage x509.ExtKeyUsage) certs.Files {
	return testkit.Must(testkit.Must(certs.Derive(secret)).Issue(usage, agentName))
}

func connect(t *testing.T, address string, creds credentials.TransportCredentials) agentpb.AgentClient {
	t.Helper()
	conn := testkit.Must(grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds), grpc.WithAuthority(agentName)))
	t.Cleanup(func() { _ = conn.Close() })
	return agentpb.NewAgentClient(conn)
}

// record passes one connection on to address, a byte at a time. wire returns what crossed, once an end has hung up.
func record(t *testing.T, address string) (via string, wire func() string) {
	t.Helper()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	var (
		sent, received bytes.Buffer
		passing        sync.WaitGroup
	)
	pass := func(to, from net.Conn, seen io.Writer) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, io.TeeReader(from, seen), make([]byte, 1))
		_ = to.Close()
	}
	passing.Go(func() {
		if near, err := listener.Accept(); err == nil {
			far := testkit.Must(net.Dial("tcp", address))
			passing.Go(func() { pass(near, far, &received) })
			pass(far, near, &sent)
		}
	})
	return listener.Addr().String(), func() string {
		passing.Wait()
		return sent.String() + received.String()
	}
}

func TestTLSHidesTheCall(t *testing.T) {
	p := running(t, "cat")
	for prefix, shows := range map[string]bool{"": true, agent.TLSPrefix: false} {
		via, wire := record(t, p.address)
		conn := testkit.Must(agent.Dial(via, prefix+token))
		resp, err := agentpb.NewAgentClient(conn).Call(t.Context(), request("a private input"))
		if _ = conn.Close(); err != nil || string(resp.GetOutput()) != "a private input" {
			t.Fatalf("got %v, %v; want the input back", resp, err)
		}
		if strings.Contains(wire(), "a private input") != shows {
			t.Errorf("with the prefix %q, that the input shows should be %t", prefix, shows)
		}
	}
}

func TestOnlyTheTokensCertificateIsAccepted(t *testing.T) {
	p := running(t, "cat")
	own := issue(agentSecret, x509.ExtKeyUsageClientAuth)
	for name, c := range map[string]struct {
		files   certs.Files
		version uint16
		want    codes.Code
	}{
		"a worker's":          {own, tls.VersionTLS13, codes.OK},
		"TLS 1.2":             {own, tls.VersionTLS12, codes.Unavailable},
		"none":                {certs.Files{}, tls.VersionTLS13, codes.Unavailable},
		"another pod's":       {issue(agentName+" another", x509.ExtKeyUsageClientAuth), tls.VersionTLS13, codes.Unavailable},
		"a function server's": {issue(token, x509.ExtKeyUsageClientAuth), tls.VersionTLS13, codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			c.files[certs.CAFile] = own[certs.CAFile]
			config := testkit.Must(c.files.Client())
			config.MaxVersion = c.version
			_, err := connect(t, p.address, credentials.NewTLS(config)).Call(t.Context(), request(""))
			wantCode(t, err, c.want)
		})
	}
}

func TestAWorkerCallsNoOtherServer(t *testing.T) {
	serving := func(secret string) credentials.TransportCredentials {
		return credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{testkit.Must(issue(secret, x509.ExtKeyUsageServerAuth).Pair())}})
	}
	for name, c := range map[string]struct {
		creds credentials.TransportCredentials
		want  codes.Code
	}{
		"the pod's agent":       {serving(agentSecret), codes.Unimplemented},
		"one in plaintext":      {insecure.NewCredentials(), codes.Unavailable},
		"another pod's":         {serving(agentName + " another"), codes.Unavailable},
		"the function's server": {serving(token), codes.Unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
			server := grpc.NewServer(grpc.Creds(c.creds), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
				if sent := metadata.ValueFromIncomingContext(stream.Context(), "authorization"); len(sent) > 0 {
					t.Errorf("the worker sent %q", sent)
				}
				_, err := agentpb.UnimplementedAgentServer{}.Call(stream.Context(), nil)
				return err
			}))
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			_, err := dial(t, listener.Addr().String(), agent.TLSPrefix+token).Call(t.Context(), request(""))
			wantCode(t, err, c.want)
		})
	}
}

func TestPlaintextTakesOnlyTheBareToken(t *testing.T) {
	client := connect(t, running(t, "cat").address, insecure.NewCredentials())
	for sent, want := range map[string]codes.Code{token: codes.OK, "tls:" + token: codes.Unauthenticated, "tls:": codes.Unauthenticated} {
		_, err := client.Call(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+sent), request(""))
		wantCode(t, err, want)
	}
}

func TestTheAgentSharesItsPortWithAServer(t *testing.T) {
	p := newPod(t)
	load := p.function(self("tls-server")...)
	files := testkit.Must(testkit.Must(certs.Derive(token)).Issue(x509.ExtKeyUsageServerAuth, "function"))
	load.Server = &agentpb.Server{Files: files, FilesVariable: "CERTS"}
	p.load(load)

	via, _ := record(t, p.address)
	_, err := dial(t, via, agent.TLSPrefix+token).Load(t.Context(), load)
	testkit.Check(t, err)

	via, _ = record(t, p.address)
	conn := testkit.Must(tls.Dial("tcp", via, &tls.Config{ServerName: "function", RootCAs: testkit.Must(files.Authorities())}))
	defer func() { _ = conn.Close() }()
	if got, err := io.ReadAll(conn); string(got) != "the function" {
		t.Errorf("got %q, %v; want the function's answer", got, err)
	}
}
