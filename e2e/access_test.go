//go:build e2e

package e2e

import (
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	_ "google.golang.org/grpc/reflection" // for its descriptors
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	_ "github.com/fnfleet/fnfleet/internal/protocol/crossplane"  // for its descriptors
	_ "github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb" // likewise
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// securedFleet is a fleet with --tls and --access. Its clients are those of ops, who administers it.
type securedFleet struct {
	*cluster
	authority
	// trust has only ca.crt, and is in the folder "trust".
	trust certs.Files
	// callers is the access file. Each caller's token is in the file NAME.token.
	callers string
	metrics string
}

func TestAccess(t *testing.T) {
	f := securedFleet{cluster: newCluster(t), authority: newAuthority(), metrics: testkit.FreeAddress(t)}
	f.trust = certs.Files{certs.CAFile: f.client()[certs.CAFile]}
	f.folder("trust", f.trust)
	f.callers = f.succeeds("", "token", "ops", "ops.token", "--role", "administer") +
		f.succeeds("", "token", "shop", "shop.token", "--function", "shop-*") +
		f.succeeds("", "token", "bank", "bank.token") +
		f.succeeds("", "token", "viewer", "viewer.token", "--role", "read", "--function", "shop-*") +
		"- {name: web, role: call, certificate: 'DNS:web.test'}\n"
	f.env = append(f.env, "FNFLEET_TLS="+f.folder("tls", f.server("127.0.0.1", "fleet.test")), "FNFLEET_ACCESS="+f.write("access.yaml", f.callers),
		"FNFLEET_PORCH_LISTEN=127.0.0.1:0", "FNFLEET_CROSSPLANE_LISTEN=127.0.0.1:0")
	_, port, _ := net.SplitHostPort(f.metrics)
	f.dispatchers = []*node{f.add("dispatcher", "OTEL_METRICS_EXPORTER=prometheus", "OTEL_EXPORTER_PROMETHEUS_HOST=127.0.0.1", "OTEL_EXPORTER_PROMETHEUS_PORT="+port)}
	f.workers = []*node{f.add("worker")}
	f.fleet = f.as("ops")
	f.other = f.fleet
	f.define("shop-cart", "cat")
	f.define("ledger", "cat")

	for _, part := range []struct {
		name string
		run  func(securedFleet)
	}{
		{"every method and route refuses an unknown caller", refusesUnknownCallers},
		{"probes need no credentials", answersProbes},
		{"Porch's port serves nothing else", servesPorch},
		{"roles, functions and own jobs", tellsCallersApart},
		{"the role read, and bulk changes", onlyReads},
		{"client certificates", takesCertificates},
		{"no function gets the token", keepsTokenBack},
		{"the command line", explainsRefusals},
		{"edits to the access file", followsAccessFile},
		{"a renewed certificate", followsCertificates},
	} {
		f.part(part.name, func(c *cluster) {
			view := f
			view.cluster = c
			part.run(view)
		})
	}
	for _, name := range []string{"ops", "shop", "bank"} {
		if strings.Contains(f.dispatchers[0].log(), f.token(name)) {
			t.Errorf("the log has the token of %s", name)
		}
	}
}

func (f securedFleet) token(name string) string {
	return string(testkit.Must(os.ReadFile(f.path(name + ".token"))))
}

func (f securedFleet) as(name string) *client.Client {
	return f.with(f.trust, client.WithToken(f.token(name)))
}

func (f securedFleet) with(files certs.Files, options ...grpc.DialOption) *client.Client {
	fleet := testkit.Must(client.New(f.dispatchers[0].grpc, append(options, client.WithTLS(testkit.Must(files.Client())))...))
	f.t.Cleanup(func() { _ = fleet.Close() })
	return fleet
}

// secure is [cluster.request] over TLS.
func (f securedFleet) secure(files certs.Files, base, route string, want int, headers ...string) response {
	f.t.Helper()
	return f.browse(&http.Transport{TLSClientConfig: testkit.Must(files.Client())}, strings.Replace(base, "http:", "https:", 1), route, want, headers...)
}

// browse sends a request on a connection of its own, and checks its status. It can also set Host.
func (c *cluster) browse(transport *http.Transport, base, route string, want int, headers ...string) response {
	c.t.Helper()
	defer transport.CloseIdleConnections()
	method, path, _ := strings.Cut(route, " ")
	req := testkit.Must(http.NewRequestWithContext(c.ctx, method, base+path, nil))
	for header := range slices.Chunk(headers, 2) {
		req.Header.Set(header[0], header[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := transport.RoundTrip(req)
	testkit.Check(c.t, err)
	defer func() { _ = resp.Body.Close() }()
	got := c.responseOf(req, resp)
	if got.status != want {
		c.t.Errorf("%s with %q: got %d %s, want %d", route, headers, got.status, got.body, want)
	}
	return got
}

func (f securedFleet) https(name, route string, want int, headers ...string) response {
	f.t.Helper()
	return f.secure(f.trust, f.dispatchers[0].http, route, want, append(headers, "Authorization", "Bearer "+f.token(name))...)
}

// methods asks the dispatcher for its services, so that none that is added later is left out.
func (f securedFleet) methods(conn *grpc.ClientConn) (methods []string) {
	ctx := metadata.AppendToOutgoingContext(f.ctx, "authorization", "Bearer "+f.token("shop"))
	stream := testkit.Must(reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx))
	testkit.Check(f.t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	for _, service := range testkit.Must(stream.Recv()).GetListServicesResponse().GetService() {
		all := testkit.Must(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))).(protoreflect.ServiceDescriptor).Methods()
		for i := range all.Len() {
			methods = append(methods, fmt.Sprintf("/%s/%s", service.GetName(), all.Get(i).Name()))
		}
	}
	return slices.DeleteFunc(methods, func(method string) bool { return strings.HasPrefix(method, "/grpc.health.") })
}

func refusesUnknownCallers(f securedFleet) {
	const wrong = "Bearer not-a-token-of-this-fleet"
	for _, address := range []string{f.dispatchers[0].grpc, f.dispatchers[0].crossplane[0]} {
		conn := f.dialAs(f.trust, address, "").ClientConn
		methods := f.methods(conn)
		f.mentions(fmt.Sprint(methods), "RunFunction", "ServerReflectionInfo")
		for _, method := range methods {
			// No message is sent, so the refusal cannot have waited for one.
			stream := testkit.Must(conn.NewStream(f.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))
			f.refused(stream.RecvMsg(&emptypb.Empty{}), codes.Unauthenticated, "bearer token")
			f.refused(conn.Invoke(metadata.AppendToOutgoingContext(f.ctx, "authorization", wrong), method, &emptypb.Empty{}, &emptypb.Empty{}), codes.Unauthenticated, "not one of")
		}
	}

	for _, route := range []string{
		"POST /v1/jobs?function=ledger", "GET /v1/jobs", "POST /v1/run?function=ledger", "GET /v1/jobs/a", "GET /v1/jobs/a/output", "GET /v1/jobs/a/response",
		"POST /v1/jobs/a/cancel", "POST /v1/jobs/a/retry", "GET /v1/pods", "GET /v1/functions", "GET /fn/ledger", "OPTIONS /fn/ledger", "GET /metrics", "GET /other",
		"POST /v1/pause?function=ledger", "POST /v1/resume?function=ledger", "GET /v1/stats", "GET /v1/members", "GET /v1/server", "GET /ui/../v1/jobs",
		"GET /healthz/../v1/jobs", "GET /fn/ledger/../../readyz",
	} {
		got := f.secure(f.trust, f.dispatchers[0].http, route, http.StatusUnauthorized)
		f.equal("the challenge", got.header.Get("WWW-Authenticate"), `Bearer realm="fnfleet"`)
		f.equal("the reason", fmt.Sprint(got.field("error", "reason")), "Unauthenticated")
		f.mentions(f.secure(f.trust, f.dispatchers[0].http, route, http.StatusUnauthorized, "Authorization", wrong).header.Get("WWW-Authenticate"), "invalid_token")
	}
	f.expect("GET /healthz", "", http.StatusBadRequest, "HTTPS")
	f.secure(f.trust, f.dispatchers[0].http, "GET /ui/", http.StatusOK)
	testkit.Eventually(f.t, "the plaintext is logged", func() bool { return strings.Contains(f.dispatchers[0].log(), "callers must use TLS") })
	f.mentions(f.dispatchers[0].log(), "a caller was refused")
}

func answersProbes(f securedFleet) {
	health, err := healthpb.NewHealthClient(f.dialAs(f.trust, f.dispatchers[0].grpc, "")).Check(f.ctx, &healthpb.HealthCheckRequest{})
	f.equal("the health", fmt.Sprint(health.GetStatus(), err), "SERVING <nil>")
	for _, role := range []*node{f.dispatchers[0], f.workers[0]} {
		f.secure(f.trust, role.http, "GET /healthz", http.StatusOK)
		f.succeeds("", "probe", "--tls", "tls", "--http", strings.TrimPrefix(role.http, "http://"))
	}
	f.mentions(f.https("shop", "GET /metrics", http.StatusOK).body, "go_goroutines")
	for _, base := range []string{f.workers[0].http, "http://" + f.metrics} {
		f.mentions(f.secure(f.trust, base, "GET /metrics", http.StatusOK).body, "go_goroutines")
	}
}

func servesPorch(f securedFleet) {
	port := f.dialAs(nil, regexp.MustCompile(`porch=(\S+)`).FindStringSubmatch(f.dispatchers[0].log())[1], "")
	reply, err := testkit.Evaluate(f.ctx, port.ClientConn, resourceList, "set-namespace")
	testkit.Check(f.t, err)
	f.mentions(reply[1], "namespace: new")
	_, err = fnfleetv1.NewJobsClient(port).List(f.ctx, &fnfleetv1.ListRequest{})
	f.refused(err, codes.Unimplemented)
	f.refused(port.fail(nil), codes.Unimplemented)
}

func tellsCallersApart(f securedFleet) {
	shop, bank := f.as("shop"), f.as("bank")
	mine := testkit.Must(shop.Submit(f.ctx, "shop-cart", []byte("mine"), client.WithIdempotencyKey("k"))).GetId()
	theirs := testkit.Must(bank.Submit(f.ctx, "shop-cart", []byte("theirs"), client.WithIdempotencyKey("k"))).GetId()
	f.equal("the output", string(testkit.Must(shop.Wait(f.ctx, mine)).Output), "mine")
	f.equal("the output for an administrator", string(f.ends(theirs, succeeded, "").Output), "theirs")
	_, err := shop.Get(f.ctx, theirs)
	f.refused(err, codes.NotFound)
	f.https("bank", "GET /v1/jobs/"+theirs+"/output", http.StatusOK)
	f.https("shop", "GET /v1/jobs/"+theirs+"/output", http.StatusNotFound)
	f.https("shop", "POST /v1/jobs/"+theirs+"/cancel", http.StatusNotFound)
	f.https("shop", "DELETE /v1/jobs/"+theirs, http.StatusNotFound)
	if listing := f.https("shop", "GET /v1/jobs", http.StatusOK).body; !strings.Contains(listing, mine) || strings.Contains(listing, theirs) {
		f.t.Errorf("shop sees %s", listing)
	}

	_, err = shop.Run(f.ctx, "ledger", nil)
	f.refused(err, codes.PermissionDenied, "ledger")
	f.https("shop", "POST /v1/run?function=ledger", http.StatusForbidden)
	f.https("shop", "GET /fn/ledger", http.StatusForbidden)
	f.https("bank", "POST /v1/run?function=ledger", http.StatusOK)
	if listing := f.https("bank", "GET /v1/functions", http.StatusOK).body; !strings.Contains(listing, `"ledger"`) || strings.Contains(listing, "manifest") {
		f.t.Errorf("bank sees the functions %q", listing)
	}
	f.https("bank", "GET /v1/pods", http.StatusForbidden)
	f.https("ops", "GET /v1/pods", http.StatusOK)
	_, err = bank.API().ApplyFunction(f.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: f.manifest("ledger", "id")})
	f.refused(err, codes.PermissionDenied, "administer")

	// The facades pass their caller on.
	view := *f.cluster
	view.ctx = metadata.AppendToOutgoingContext(f.ctx, "authorization", "Bearer "+f.token("shop"))
	facade := view.dialAs(f.trust, f.dispatchers[0].grpc, "")
	facade.function = "ledger"
	f.refused(facade.fail(nil), codes.PermissionDenied, "ledger")
	_, err = testkit.Evaluate(view.ctx, facade.ClientConn, resourceList, "set-namespace")
	f.refused(err, codes.PermissionDenied, "set-namespace")
}

func takesCertificates(f securedFleet) {
	issue := func(by authority, usage x509.ExtKeyUsage, name string) certs.Files {
		files := testkit.Must(by.Issue(usage, name))
		maps.Copy(files, f.trust)
		return files
	}
	web := issue(f.authority, x509.ExtKeyUsageClientAuth, "web.test")
	job := testkit.Must(f.with(web).Submit(f.ctx, "ledger", nil)).GetId()
	f.secure(web, f.dispatchers[0].http, "GET /v1/jobs/"+job, http.StatusOK)
	f.mentions(f.succeeds("", "jobs", "--client-tls", f.folder("web", web)), job)
	// A browser presents its certificate for any page.
	f.secure(web, f.dispatchers[0].http, "GET /fn/ledger", http.StatusForbidden, "Sec-Fetch-Site", "cross-site")

	for words, files := range map[string]certs.Files{
		"unknown authority": issue(newAuthority(), x509.ExtKeyUsageClientAuth, "web.test"),
		"key usage":         issue(f.authority, x509.ExtKeyUsageServerAuth, "web.test"),
		"DNS:other.test":    issue(f.authority, x509.ExtKeyUsageClientAuth, "other.test"),
	} {
		_, err := f.with(files).Get(f.ctx, job)
		f.refused(err, codes.Unauthenticated, words)
		f.mentions(f.secure(files, f.dispatchers[0].http, "GET /v1/jobs/"+job, http.StatusUnauthorized).body, words)
	}
}

func keepsTokenBack(f securedFleet) {
	f.define("shop-headers", `exec node -e 'require("http").createServer((q, s) => s.end(q.rawHeaders.join(" "))).listen(process.env.PORT, "127.0.0.1")'`, "protocol: http")
	if seen := f.https("shop", "GET /fn/shop-headers", http.StatusOK).body; !strings.Contains(seen, "X-Forwarded-For") || strings.Contains(seen, "Authorization") {
		f.t.Errorf("the function saw %s", seen)
	}
	later := f.https("shop", "GET /fn/shop-headers", http.StatusAccepted, "Prefer", "respond-async", "Fnfleet-Function-Authorization", "Basic own").header.Get("Location")
	if seen := f.https("shop", "GET "+later+"?wait=30s", http.StatusOK).body; !strings.Contains(seen, " Authorization Basic own") || strings.Contains(seen, f.token("shop")) {
		f.t.Errorf("the function saw %s", seen)
	}
}

func explainsRefusals(f securedFleet) {
	f.equal("the output", f.succeeds("hello", "run", "ledger", "--client-tls", "trust", "--server-name", "fleet.test", "--token-file", "bank.token"), "hello")
	f.succeeds(f.manifest("applied", "cat"), "apply", "-f", "-", "--client-tls", "trust", "--token", f.token("ops"))
	// A token file on the command line wins over a variable.
	pods := f.command("", "pods", "--token-file", "ops.token")
	pods.Env = append(pods.Env, "FNFLEET_CLIENT_TLS=trust", "FNFLEET_TOKEN="+f.token("bank"))
	testkit.Check(f.t, pods.Run())
	f.mentions(f.callers, f.succeeds("", "token", "bank", "bank.token"))

	f.fails(2, "jobs --token-file ops.token", "uses TLS", "--client-tls")
	f.fails(2, "jobs --client-tls system", "unknown authority", "ca.crt")
	f.fails(2, "jobs --client-tls trust --server-name other.test", "fleet.test", "--server-name")
	f.fails(2, "jobs --client-tls trust --server "+strings.TrimPrefix(f.dispatchers[0].http, "http://"), "not gRPC")
	f.fails(2, "jobs --client-tls trust", "FNFLEET_TOKEN", "--token-file")
	f.fails(2, "delete ledger --client-tls trust --token-file bank.token", "administer")
	f.fails(2, "jobs --client-tls absent", "absent", "ca.crt")
	f.fails(2, "jobs --token-file access.yaml", "access.yaml", "not a token")
	f.fails(2, "jobs --token-file "+f.token("ops"), "--token-file: ...: no such file")

	// Each is refused before it listens.
	f.fails(2, "dispatcher --listen :0 --tls tls", "--access", "--insecure")
	f.fails(2, "dispatcher --listen :0 --access access.yaml", "plaintext", "--tls")
	f.fails(2, "dispatcher --porch-listen :0 --tls tls --access access.yaml", "Porch", "--insecure")
	f.fails(2, "worker --http :0", "--tls", "--insecure")
	f.fails(2, "worker --tls trust", "tls.crt is missing")
	f.fails(2, "dispatcher --access ops.token", "ops.token", "line 1", "not a list")
	f.fails(2, "dispatcher --allow-host https://fleet.test", "no scheme")
}

func followsAccessFile(f securedFleet) {
	watch := func(fleet *client.Client) fnfleetv1.Jobs_WatchClient {
		stream := testkit.Must(fleet.API().Watch(f.ctx, &fnfleetv1.WatchRequest{Function: "shop-watched"}))
		testkit.Must(stream.Header())
		return stream
	}
	replace := func(callers string) { testkit.Check(f.t, os.Rename(f.write("draft", callers), f.path("access.yaml"))) }
	f.define("shop-watched", "cat")
	shop, bank := f.as("shop"), f.as("bank")
	narrowed, removed, kept := watch(shop), watch(bank), watch(f.fleet)

	// One edit removes a caller, narrows another, adds a third, and has two typos.
	edited := f.succeeds("", "token", "ops", "ops.token", "--role", "administer") + "- {name: typo, role: admin}\n- name: torn\n  functions: [a\n" +
		f.succeeds("", "token", "shop", "shop.token", "--function", "ledger") + f.succeeds("", "token", "late", "late.token")
	replace(edited)
	_, err := removed.Recv()
	f.refused(err, codes.Unauthenticated, "not one of")
	_, err = bank.Run(f.ctx, "ledger", nil)
	f.refused(err, codes.Unauthenticated)
	f.https("bank", "GET /v1/jobs", http.StatusUnauthorized)
	_, err = narrowed.Recv()
	f.refused(err, codes.Unavailable, "rights have changed")
	testkit.Must(shop.Run(f.ctx, "ledger", nil))
	job := testkit.Must(f.as("late").Submit(f.ctx, "shop-watched", nil))
	f.equal("the job that an administrator sees", testkit.Must(kept.Recv()).GetJob().GetId(), job.GetId())

	f.mentions(f.succeeds("", "status", "--client-tls", "trust", "--token-file", "ops.token"), "caller typo, line 4", "write read, call or administer", "caller torn")
	if said := f.succeeds("", "status", "--client-tls", "trust", "--token-file", "late.token"); strings.Contains(said, "typo") {
		f.t.Errorf("a caller that is no administrator learns of others:\n%s", said)
	}
	f.add("dispatcher") // a typo keeps no replica from starting

	admits := func(want bool) {
		testkit.Eventually(f.t, "the edit is in force", func() bool {
			_, err := shop.API().GetServer(f.ctx, &fnfleetv1.GetServerRequest{})
			return (err == nil) == want
		})
	}
	for _, wipe := range []func(){func() { replace("") }, func() { replace("callers: gone") }, func() { testkit.Check(f.t, os.Remove(f.path("access.yaml"))) }} {
		wipe()
		admits(false)
		replace(edited)
		admits(true)
	}
}

func followsCertificates(f securedFleet) {
	renewed := newAuthority().server("127.0.0.1")
	trust, token := certs.Files{certs.CAFile: renewed[certs.CAFile]}, client.WithToken(f.token("ops"))
	f.folder("tls", certs.Files{certs.CertFile: renewed[certs.CertFile]})
	f.https("ops", "GET /v1/jobs", http.StatusOK)
	f.mentions(f.dispatchers[0].log(), "cannot use the certificates of --tls", "does not match")

	f.folder("tls", renewed)
	testkit.Must(f.with(trust, token).Run(f.ctx, "ledger", nil))
	for _, base := range []string{f.dispatchers[0].http, f.workers[0].http} {
		f.secure(trust, base, "GET /readyz", http.StatusOK)
	}
	if _, err := f.as("ops").Run(f.ctx, "ledger", nil); status.Code(err) != codes.Unavailable {
		f.t.Errorf("a client of the old authority got %v", err)
	}
	f.call("ledger", "on a connection that stays")
}

func TestAnOpenFleetKeepsPagesOut(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	plain, insecure := c.dispatchers[0], c.add("dispatcher", "FNFLEET_INSECURE=true")
	compose := c.add("dispatcher", "FNFLEET_INSECURE=true", "FNFLEET_ALLOW_HOST=dispatcher")
	send := func(to *node, route string, want int, headers ...string) string {
		t.Helper()
		return c.browse(&http.Transport{}, to.http, route, want, headers...).body
	}
	for _, to := range []*node{plain, insecure, compose} {
		send(to, "GET /v1/jobs", http.StatusOK, "Accept-Language", "en", "Sec-Fetch-Site", "none")
		send(to, "GET /v1/jobs", http.StatusOK, "Host", "fleet.test", "X-Forwarded-For", "192.0.2.1")
		send(to, "GET /fn/any", http.StatusForbidden, "Sec-Fetch-Site", "cross-site")
		c.mentions(send(to, "GET /v1/jobs", http.StatusForbidden, "Host", "rebound.test:9444", "Accept-Language", "en"), "rebound.test", "--allow-host")
		send(to, "POST /v1/jobs?function=set-namespace", http.StatusForbidden, "Host", "rebound.test:9444", "Origin", "http://rebound.test:9444")
	}
	send(plain, "GET /v1/jobs", http.StatusForbidden, "Host", "dispatcher:9444")
	send(insecure, "GET /v1/jobs", http.StatusOK, "Host", "dispatcher:9444")
	send(compose, "GET /v1/jobs", http.StatusOK, "Host", "dispatcher:9444")
	send(compose, "GET /v1/jobs", http.StatusForbidden, "Host", "rebound.test:9444")

	c.fails(2, "jobs --client-tls system", "does not use TLS")
	c.fails(2, "dispatcher --access=", "--access is empty")
}
