// Package httpcall defines how a job holds a call of the http protocol. The job's input is the request as HTTP/1.1 writes
// it, its output is the response's body, and the status and headers are kept beside that. The package sends no requests.
package httpcall

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// MaxHead is the most bytes in a request's first line and headers.
const MaxHead = 64 << 10

// nonASCII matches the characters of a target that must be escaped: curl sends them as typed, and strict servers refuse them.
var nonASCII = regexp.MustCompile(`[^\x00-\x7f]+`)

// hopByHopHeaders holds the headers that describe one connection, or how a message was sent on it.
var hopByHopHeaders = []string{
	"Connection", "Expect", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// HeadersOf lists, in order of name, the headers that are meant for the other end. It changes header.
func HeadersOf(header http.Header) (headers []*fnfleetv1.HTTPHeader) {
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		header.Del(strings.TrimSpace(name))
	}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if !slices.Contains(hopByHopHeaders, name) && httpguts.ValidHeaderFieldName(name) {
			for _, value := range header[name] {
				headers = append(headers, &fnfleetv1.HTTPHeader{Name: name, Value: []byte(value)})
			}
		}
	}
	return headers
}

// agentHeaders are those by which an agent names a request's job, and instructs one of the fleet's own runtimes.
var agentHeaders = []string{"Fnfleet-Job-Id", "Fnfleet-Attempt", "Fnfleet-Timeout", "Fnfleet-Payload-Limit", "Fnfleet-Log-Tag"}

// isReserved reports whether the fleet writes a header itself, so that a caller must not be able to set it.
func isReserved(name string) bool {
	// WSGI and CGI servers give a function the same name for a header with hyphens and one with underscores.
	isAgents := slices.Contains(agentHeaders, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")))
	return name == "Content-Length" || isAgents || strings.HasPrefix(name, "X-Fission-Function-") ||
		slices.Contains(hopByHopHeaders, name)
}

// Encode returns a job's input. req may be nil.
func Encode(req *fnfleetv1.HTTPRequest, body []byte) ([]byte, error) {
	method, target := cmp.Or(req.GetMethod(), http.MethodPost), cmp.Or(req.GetTarget(), "/")
	switch {
	case !httpguts.ValidHeaderFieldName(method) || method == http.MethodConnect:
		return nil, problem.Errorf(problem.InvalidArgument, "the method is %.40q", method).WithFix("use one such as GET or POST")
	case target[0] != '/' || strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r == 0x7f }):
		return nil, problem.Errorf(problem.InvalidArgument, "the target is %.80q", target).
			WithFix("write a path that begins with /, and percent-encode its spaces")
	}
	input := fmt.Appendf(make([]byte, 0, 512+len(body)), "%s %s HTTP/1.1\r\n", method, nonASCII.ReplaceAllStringFunc(target, url.PathEscape))
	hosts := 0
	for _, h := range req.GetHeaders() {
		name := http.CanonicalHeaderKey(h.GetName())
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(string(h.GetValue())) {
			return nil, problem.Errorf(problem.InvalidArgument, "the header %.40q has a character that HTTP does not allow there", name).
				WithFix("remove or encode it")
		}
		if name == "Host" {
			hosts++
		}
		if !isReserved(name) && (name != "Host" || hosts == 1) {
			input = fmt.Appendf(input, "%s: %s\r\n", name, h.GetValue())
		}
	}
	if hosts == 0 {
		input = append(input, "Host: localhost\r\n"...)
	}
	if len(body) > 0 || method != http.MethodGet && method != http.MethodHead {
		input = fmt.Appendf(input, "Content-Length: %d\r\n", len(body))
	}
	if len(input) > MaxHead {
		return nil, problem.Errorf(problem.InvalidArgument, "the target and the headers are %d bytes", len(input)).
			WithFix("keep them to %d", MaxHead)
	}
	return append(append(input, "\r\n"...), body...), nil
}

// Body returns the body of the request in a job's input.
func Body(input []byte) []byte {
	_, body, _ := bytes.Cut(input, []byte("\r\n\r\n"))
	return body
}

// WithBody returns an input whose request has another body, and is otherwise the same.
func WithBody(input, body []byte) []byte {
	head, _, _ := bytes.Cut(input, []byte("\r\n\r\n"))
	changed := make([]byte, 0, len(head)+len(body)+64)
	for line := range bytes.SplitSeq(head, []byte("\r\n")) {
		if !bytes.HasPrefix(line, []byte("Content-Length: ")) {
			changed = append(append(changed, line...), "\r\n"...)
		}
	}
	return append(fmt.Appendf(changed, "Content-Length: %d\r\n\r\n", len(body)), body...)
}

// WithTrace returns an input whose request has this W3C trace context, in place of any that its caller sent.
func WithTrace(input []byte, parent, state string) []byte {
	head, body, _ := bytes.Cut(input, []byte("\r\n\r\n"))
	traced := make([]byte, 0, len(input)+len(parent)+len(state)+32)
	for line := range bytes.SplitSeq(head, []byte("\r\n")) {
		if !bytes.HasPrefix(line, []byte("Traceparent: ")) && !bytes.HasPrefix(line, []byte("Tracestate: ")) {
			traced = append(append(traced, line...), "\r\n"...)
		}
	}
	traced = fmt.Appendf(traced, "Traceparent: %s\r\n", parent)
	if state != "" {
		traced = fmt.Appendf(traced, "Tracestate: %s\r\n", state)
	}
	return append(append(traced, "\r\n"...), body...)
}

// Response returns the status and headers that an agent has reported. In flat, names alternate with their values.
func Response(status int32, flat [][]byte) *fnfleetv1.HTTPResponse {
	header := http.Header{}
	for i := 0; i+1 < len(flat); i += 2 {
		header.Add(string(flat[i]), string(flat[i+1]))
	}
	return &fnfleetv1.HTTPResponse{Status: status, Headers: HeadersOf(header)}
}
