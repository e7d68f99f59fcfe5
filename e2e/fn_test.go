//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// mirror is an HTTP server that answers with what it was sent, unless the path asks for something else.
const mirror = `
require("http").createServer(async (request, response) => {
  const body = await require("stream/consumers").buffer(request), [, word, value] = request.url.split("/");
  if (word === "hang") return require("fs").appendFileSync(process.env.DIR + "/hanging-" + value, process.env.FNFLEET_POD + "\n");
  if (word === "exit") process.exit(3);
  if (word === "drop") return request.socket.end("nonsense\r\n\r\n");
  if (word === "flood") return response.end(Buffer.alloc(2 << 20));
  response.writeHead(word === "status" ? Number(value) : 200, {
    "Set-Cookie": ["a=1", "b=2"], "Location": "/elsewhere", "X-Pod": process.env.FNFLEET_POD, "Fnfleet-Job-State": "forged",
    "X-Request": [request.method, request.url, request.headers["x-note"], request.headers["x-forwarded-prefix"], request.headers["x-hop"]].join(" ").trim(),
  });
  response.end(body);
}).listen(process.env.PORT, "127.0.0.1")`

func noise(n int) string {
	random := make([]byte, n)
	_, _ = rand.Read(random) // it never fails
	return string(random)
}

func (c *cluster) defineMirror(name string, fields ...string) {
	c.t.Helper()
	c.define(name, "exec node "+c.write(name+".cjs", mirror), append(fields, "protocol: http")...)
}

func TestHTTPFunctions(t *testing.T) {
	c := newCluster(t).startSized(2, 2, 1, "FNFLEET_MAX_PAYLOAD=1MiB")
	c.defineMirror("mirror")

	c.part("a request and its response pass whole", func(c *cluster) {
		body := noise(900 << 10)
		got := c.request(c.dispatchers[0], "PATCH /fn/mirror/a%2Fb//../c?x=1&x=%20;y", body, "X-Note", "caf\xe9", "Connection", "X-Hop", "X-Hop", "secret")
		if want := "PATCH /a%2Fb//../c?x=1&x=%20;y caf\xe9 /fn/mirror"; got.header.Get("X-Request") != want || got.body != body {
			c.t.Errorf("the function saw %q and %d bytes, want %q and %d", got.header.Get("X-Request"), len(got.body), want, len(body))
		}
		if h := got.header; !slices.Equal(h["Set-Cookie"], []string{"a=1", "b=2"}) || h.Get("Fnfleet-Job-State") != "succeeded" || h.Get("Content-Type") != "" ||
			!strings.HasPrefix(h.Get("Content-Security-Policy"), "sandbox") {
			c.t.Errorf("the headers are %v", h)
		}
		c.expect("HEAD /fn/mirror", "", http.StatusOK)
		c.expect("GET /fn/mirror/status/204", "", http.StatusNoContent)
		teapot := c.expect("POST /fn/mirror/status/418", "short and stout", http.StatusTeapot, "short and stout")
		if job := c.ends(c.submit("mirror", "", client.WithRequest("GET", "/status/404", nil)), failed, fnfleetv1.ReasonFunctionFailed).Job; job.GetAttempts() != 1 ||
			job.GetHttp().GetStatus() != http.StatusNotFound || teapot.header.Get("Fnfleet-Job-State") != "failed" {
			c.t.Errorf("got %v and %v", job, teapot)
		}
	})

	c.part("a request becomes a job", func(c *cluster) {
		submit := func(route, trace string) response {
			return c.request(c.dispatchers[0], route, "later", "Prefer", "wait=5, Respond-Async", "Idempotency-Key", "order-1", "X-Note", trace)
		}
		accepted := submit("PUT /fn/mirror/status/201", "first")
		if accepted.status != http.StatusAccepted || accepted.header.Get("Preference-Applied") != "respond-async" {
			c.t.Fatalf("got %+v", accepted)
		}
		got := c.request(c.dispatchers[1], "GET "+accepted.header.Get("Location")+"?wait=30s", "")
		if got.status != http.StatusCreated || got.body != "later" || len(got.header["Set-Cookie"]) != 2 {
			c.t.Errorf("got %+v", got)
		}
		if again, other := submit("PUT /fn/mirror/status/201", "second"), submit("PUT /fn/mirror/other", ""); again.field("id") != accepted.field("id") || other.status != http.StatusConflict {
			c.t.Errorf("a repeat got %+v, and another request %+v", again, other)
		}
	})

	c.part("a handler that never answers", func(c *cluster) {
		c.defineMirror("silent", "timeout: 1s")
		c.expect("GET /fn/silent/hang/timeout", "", http.StatusGatewayTimeout, "did not answer within 1s", "spec.timeout")
		c.mentions(c.function("silent").GetUnresponsive().GetMessage(), "no answer")
		stuck := testkit.Lines(c.t, c.path("hanging-timeout"), 1)[0]
		if pod := c.expect("GET /fn/silent", "", http.StatusOK).header.Get("X-Pod"); pod == stuck || c.function("silent").GetUnresponsive() != nil {
			c.t.Errorf("the next call ran on %s, and the function is %v", pod, c.function("silent"))
		}
	})

	c.part("a cancelled handler goes with its pod", func(c *cluster) {
		c.defineMirror("left")
		id := c.submit("left", "", client.WithRequest("GET", "/hang/cancel", nil))
		testkit.Lines(c.t, c.path("hanging-cancel"), 1)
		c.expect("GET /v1/jobs/"+id+"/response", "", http.StatusAccepted, "running")
		testkit.Must(c.fleet.Cancel(c.ctx, id))
		c.awaitPods("left", 0)
	})

	c.part("a server that fails", func(c *cluster) {
		c.defineMirror("frail", "maxAttempts: 2")
		c.expect("GET /fn/frail/drop", "", http.StatusBadGateway, "no whole HTTP answer")
		c.expect("GET /fn/frail/flood", "", http.StatusBadGateway, "--max-payload")
		c.expect("GET /fn/frail/exit", "", http.StatusBadGateway, "exited with code 3", "attempt 2 of 2")
		c.define("deaf", "echo no licence; exit 1", "protocol: http")
		c.expect("GET /fn/deaf", "", http.StatusBadGateway, "before it listened", "no licence")
	})

	c.part("refusals", func(c *cluster) {
		c.expect("GET /fn/nobody", "", http.StatusNotFound, "no function is named")
		c.expect("GET /fn/set-namespace", "", http.StatusConflict, "protocol krm")
		c.expect("POST /fn/mirror", strings.Repeat("x", 1<<20+1), http.StatusRequestEntityTooLarge, "--max-payload")
		c.mentions(c.request(c.dispatchers[0], "GET /fn/mirror", "", "Connection", "Upgrade", "Upgrade", "websocket").body, "WebSocket")
		_, err := c.fleet.Submit(c.ctx, "mirror", nil, client.WithRequest("GET", "/", http.Header{"A": {"b\r\nC: d"}}))
		c.refused(err, codes.InvalidArgument, `"A"`)
	})
}

func TestBadSources(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")
	good := zipOf(files{"app-1.0/handler.js": `exports.main = () => "unpacked"`})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/huge.zip" {
			w.Header().Set("Content-Length", "1000000000")
		}
		_, _ = w.Write(good)
	}))
	t.Cleanup(server.Close)
	at := func(path string, content []byte) string {
		return fmt.Sprintf("{archive: {url: %q, sha256: %x}}", server.URL+path, sha256.Sum256(content))
	}

	c.part("an archive with its checksum", func(c *cluster) {
		c.apply(sourceManifest("sound", "nodejs", at("/app.zip", good)))
		c.answers("sound", "unpacked")
	})
	for name, bad := range map[string]struct {
		runtime, source, field, reason string
		words                          []string
	}{
		"node-syntax":   {"nodejs", nodeHandler("\nreturn ]"), "", fnfleetv1.ReasonLoadFailed, []string{"handler.js:3", "SyntaxError"}},
		"python-syntax": {"python", inline(files{"handler.py": "\ndef main(:\n"}), "", fnfleetv1.ReasonLoadFailed, []string{"handler.py:2", "SyntaxError"}},
		"node-export":   {"nodejs", nodeHandler(""), "handler: handler.run", fnfleetv1.ReasonLoadFailed, []string{`"run"`, "main"}},
		"python-export": {"python", inline(files{"handler.py": "def mian(e, c): pass\n"}), "", fnfleetv1.ReasonLoadFailed, []string{"main", "mian"}},
		"endless-load":  {"nodejs", inline(files{"handler.js": "for (;;);"}), "loadTimeout: 300ms", fnfleetv1.ReasonLoadFailed, []string{"300ms", "spec.loadTimeout"}},
		"exits":         {"nodejs", inline(files{"handler.js": "console.log('no config'); process.exit(4)"}), "", fnfleetv1.ReasonLoadFailed, []string{"code 4", "no config"}},
		"no-builder":    {"nodejs", nodeHandler(""), "build: {command: [no-such-tool]}", fnfleetv1.ReasonBuildFailed, []string{"no-such-tool", "spec.build.command"}},
		"endless-build": {"nodejs", nodeHandler(""), "build: {command: [sleep, '60'], timeout: 200ms}", fnfleetv1.ReasonBuildFailed, []string{"spec.build.timeout"}},
		"checksum":      {"nodejs", at("/app.zip", nil), "", fnfleetv1.ReasonSourceInvalid, []string{fmt.Sprintf("%x", sha256.Sum256(good))}},
		"oversized":     {"nodejs", at("/huge.zip", good), "", fnfleetv1.ReasonSourceInvalid, []string{"128 MiB"}},
		"escapes": {
			"nodejs", "{archive: {data: " + base64.StdEncoding.EncodeToString(zipOf(files{"a/../../evil.js": ""})) + "}}", "", fnfleetv1.ReasonSourceInvalid, []string{"evil.js", "outside"},
		},
	} {
		c.part(name, func(c *cluster) {
			c.apply(sourceManifest(name, bad.runtime, bad.source, bad.field))
			resp := c.request(c.dispatchers[0], "GET /fn/"+name, "")
			if c.mentions(fmt.Sprint(resp.field("error", "message")), bad.words...); resp.status != http.StatusBadGateway || resp.field("error", "cause") != bad.reason {
				c.t.Errorf("a call got %+v, want %s", resp, bad.reason)
			}
			c.awaitFailure(name, bad.reason, bad.words...)
		})
	}
}
