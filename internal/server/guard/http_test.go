package guard

import (
	"bufio"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const token = "token-token-token"

func callers() *access.CallerList {
	return testkit.Must(access.Open(func() ([]byte, error) { return access.Entry("shop", access.RoleCall, nil, token) }))
}

// send passes "METHOD HOST/PATH|HEADER: VALUE|..." through a guard, to a handler that tells what it got.
func send(tb testing.TB, cfg Config, request string) *httptest.ResponseRecorder {
	tb.Helper()
	lines := strings.Split(request, "|")
	method, target, _ := strings.Cut(lines[0], " ")
	r, w := httptest.NewRequest(method, "http://"+target, nil), httptest.NewRecorder()
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	cfg.Log = testkit.Log(tb)
	New(cfg).handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, access.From(r.Context()).Name, r.Header)
	})).ServeHTTP(w, r)
	return w
}

func TestPagesAreKeptOutAndProgramsAreNot(t *testing.T) {
	const (
		typed     = "|Accept-Language: en|Sec-Fetch-Mode: navigate|Sec-Fetch-Site: none"
		crossSite = "|Accept-Language: en|Sec-Fetch-Mode: no-cors|Sec-Fetch-Site: cross-site"
		proxy     = "|X-Forwarded-For: 192.0.2.1"
	)
	fleets := []Hosts{{}, {Any: true}, {Sites: []string{"*.Example.com"}}}
	// A request passes (+) or not (-) on loopback, with --insecure, and with --allow-host.
	for request, want := range map[string]string{
		"GET localhost:9444/fn/a":                                        "+++",
		"GET [::1]:9444/fn/a|Accept-Language: de":                        "+++",
		"GET 127.0.0.1/fn/a" + typed:                                     "+++",
		"POST 192.0.2.1:9444/v1/run":                                     "+++",
		"POST dispatcher:9444/v1/run":                                    "-+-",
		"POST dispatcher/v1/run|Accept-Language: *|Sec-Fetch-Mode: cors": "+++", // Node's fetch
		"POST fleet.test/v1/run" + proxy:                                 "+++",
		"GET fleet.test/fn/a" + crossSite + proxy:                        "+++",
		"GET fleet.test/readyz":                                          "+++",
		"GET WWW.example.com:80/fn/a|Accept-Language: en":                "--+",
		"GET www.example.com/fn/a" + crossSite:                           "--+",

		"GET localhost/fn/a" + crossSite:                           "---",
		"HEAD localhost/fn/a|Sec-Fetch-Site: same-site":            "---",
		"OPTIONS localhost/fn/a|Origin: http://page.test":          "---",
		"GET localhost/v1/jobs|Origin: null":                       "---",
		"POST www.example.com/v1/run" + crossSite + proxy:          "---",
		"GET 0.0.0.0:9444/fn/a|Accept-Language: en":                "---",
		"GET [::ffff:7f00:1]/fn/a|Accept-Language: en":             "---",
		"GET rebound.test/v1/jobs|User-Agent: Mozilla/5.0 Gecko/1": "---",
		"GET rebound.test/v1/jobs|Accept-Language: " + proxy:       "---",
		"POST rebound.test/v1/run|Origin: http://rebound.test":     "---",
		"GET localhost.rebound.test/fn/a|Accept-Language: en":      "---",
	} {
		var got []byte
		for _, hosts := range fleets {
			got = append(got, map[int]byte{http.StatusOK: '+', http.StatusForbidden: '-'}[send(t, Config{Hosts: hosts}, request).Code])
		}
		if string(got) != want {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestOnlyAFunctionsOwnAuthorizationPasses(t *testing.T) {
	const own = "|" + functionAuthorization + ": Basic own"
	guarded := Config{Callers: callers()}
	for _, tc := range []struct {
		cfg           Config
		headers, want string
	}{
		{guarded, "|Authorization: bearer  " + token, "shopmap[]"},
		{guarded, "|Authorization: Bearer " + token + own, "shopmap[Authorization:[Basic own]]"},
		{Config{}, "|Authorization: Bearer own", "map[Authorization:[Bearer own]]"},
		{Config{}, "|Authorization: Bearer " + access.NewToken(), "map[]"},
		{Config{}, "|Authorization: Bearer " + token + own, "map[Authorization:[Basic own]]"},
	} {
		if got := send(t, tc.cfg, "GET localhost/fn/a"+tc.headers).Body.String(); got != tc.want {
			t.Errorf("%s: the function got %s, want %s", tc.headers, got, tc.want)
		}
	}
	for _, header := range []string{"", "Bearer", "Basic " + token, "Bearer own", "Bearer " + token + "|Authorization: Bearer " + token} {
		got := send(t, guarded, "GET localhost/fn/a|Authorization: "+header)
		if got.Code != http.StatusUnauthorized || !strings.Contains(got.Body.String(), functionAuthorization) || strings.Contains(got.Body.String(), token) {
			t.Errorf("%s: got %d %s", header, got.Code, got.Body)
		}
	}
}

func TestARefusedCallersBodyIsNotWaitedFor(t *testing.T) {
	server := httptest.NewServer(New(Config{Callers: callers(), Log: testkit.Log(t)}).handler(http.NotFoundHandler()))
	defer server.Close()
	conn := testkit.Must(net.Dial("tcp", server.Listener.Addr().String()))
	defer func() { _ = conn.Close() }()
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.WaitTimeout)))
	testkit.Must(fmt.Fprint(conn, "POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n"))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.Check(t, err)
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusUnauthorized || !resp.Close {
		t.Errorf("got %+v", resp)
	}
}

func TestOnlyThePagesFilesNeedNoCaller(t *testing.T) {
	const link = "|Sec-Fetch-Mode: navigate|Sec-Fetch-Site: cross-site"
	for request, want := range map[string]int{
		"GET localhost/": 200, "GET localhost/ui/" + link: 200, "HEAD localhost/ui/app.js": 200, "GET localhost/openapi.json": 200,
		"POST localhost/ui/": 401, "GET localhost/ui/../v1/jobs": 401, "GET localhost/ui/..%2Fmetrics": 401, "GET localhost/v1/server": 401,
		"GET localhost/v1/jobs" + link: 403,
	} {
		if got := send(t, Config{Callers: callers()}, request).Code; got != want {
			t.Errorf("%s: got %d, want %d", request, got, want)
		}
	}
}

// logLines passes on each line of a log.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestNetHTTPsLogLinesAreRecognised(t *testing.T) {
	files := testkit.Must(testkit.Must(certs.Derive("ours")).Issue(x509.ExtKeyUsageServerAuth, "localhost"))
	lines := make(logLines, 10)
	log := slog.New(slog.NewTextHandler(lines, nil))
	g := New(Config{TLS: NewTLS("--tls", func() (certs.Files, error) { return files, nil }, log), Log: log})
	testkit.Check(t, g.TLS.Load())
	server, listener := &http.Server{Handler: http.NotFoundHandler()}, testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = g.Serve(server, listener) }()
	defer func() { _ = server.Close() }()

	// The server logs before it closes a connection.
	logged := func(sent string) string {
		conn := testkit.Must(net.Dial("tcp", listener.Addr().String()))
		defer func() { _ = conn.Close() }()
		testkit.Must(fmt.Fprint(conn, sent))
		testkit.Check(t, conn.(*net.TCPConn).CloseWrite())
		_, _ = io.Copy(io.Discard, conn)
		if len(lines) == 0 {
			return ""
		}
		return <-lines
	}
	if line := logged(""); line != "" {
		t.Errorf("a probe was logged: %s", line)
	}
	if line := logged("not TLS"); !strings.Contains(line, `level=WARN msg="a handshake failed`) {
		t.Errorf("a failed handshake was logged as %q", line)
	}
	server.ErrorLog.Print("another fault")
	if line := testkit.Receive(t, "a line", lines); !strings.Contains(line, `level=ERROR msg="another fault"`) {
		t.Errorf("another fault was logged as %q", line)
	}
}
