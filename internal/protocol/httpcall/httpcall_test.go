package httpcall_test

import (
	"net/http"
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

func request(method, target string, headers ...string) *fnfleetv1.HTTPRequest {
	req := &fnfleetv1.HTTPRequest{Method: method, Target: target}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Headers = append(req.Headers, &fnfleetv1.HTTPHeader{Name: name, Value: []byte(value)})
	}
	return req
}

func TestEncode(t *testing.T) {
	for name, c := range map[string]struct {
		req        *fnfleetv1.HTTPRequest
		body, want string
	}{
		"only a body":    {nil, "hi", "POST / HTTP/1.1|Host: localhost|Content-Length: 2||hi"},
		"an empty POST":  {nil, "", "POST / HTTP/1.1|Host: localhost|Content-Length: 0||"},
		"a GET":          {request("GET", "/a%20b?c=d", "host: shop", "Host: other", "x-a: 1", "X-A: 2"), "", "GET /a%20b?c=d HTTP/1.1|Host: shop|X-A: 1|X-A: 2||"},
		"typed text":     {request("GET", "/é?x=\xe9"), "", "GET /%C3%A9?x=%E9 HTTP/1.1|Host: localhost||"},
		"a forged job":   {request("GET", "", "fnfleet-job-id: x", "FNFLEET-ATTEMPT: 9", "Fnfleet_job_ID: x"), "", "GET / HTTP/1.1|Host: localhost||"},
		"forged framing": {request("PUT", "", "content-length: 0", "Transfer-Encoding: chunked", "fnfleet-timeout: 9", "X-Fission-Function-Name: x"), "hi", "PUT / HTTP/1.1|Host: localhost|Content-Length: 2||hi"},
	} {
		if got, err := httpcall.Encode(c.req, []byte(c.body)); err != nil || strings.ReplaceAll(string(got), "\r\n", "|") != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestEncodeRefuses(t *testing.T) {
	for _, c := range []struct {
		req  *fnfleetv1.HTTPRequest
		want string
	}{
		{request("GET /x", ""), "method"}, {request(http.MethodConnect, ""), "method"},
		{request("", "http://elsewhere/"), "begins with /"}, {request("", "/a b"), "percent-encode"}, {request("", "/a\r\nB: c"), "target"},
		{request("", "", "A b: c"), "header"}, {request("", "", "A: b\nC: d"), "header"},
		{request("", "", "A: "+strings.Repeat("b", httpcall.MaxHead)), "65536"},
	} {
		if _, err := httpcall.Encode(c.req, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80v: got %v, want an error with %q", c.req, err, c.want)
		}
	}
}

func TestATraceReplacesTheCallersAndLeavesTheBody(t *testing.T) {
	const body = "a\r\n\r\nTraceparent: in the body\r\n"
	input, _ := httpcall.Encode(&fnfleetv1.HTTPRequest{Headers: []*fnfleetv1.HTTPHeader{{Name: "traceparent", Value: []byte("old")}, {Name: "TRACESTATE", Value: []byte("a=b")}}}, []byte(body))
	const want = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 31\r\nTraceparent: new\r\n\r\n" + body
	if got := string(httpcall.WithTrace(input, "new", "")); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
