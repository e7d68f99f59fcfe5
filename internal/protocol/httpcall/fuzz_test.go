package httpcall_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/textproto"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/net/http/httpguts"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var requestLine = regexp.MustCompile(`^[!-~]+ /[!-~]* HTTP/1\.1$`)

// Whatever a caller sends, the function reads one request, which has the body and no header that is the fleet's.
func FuzzEncode(f *testing.F) {
	f.Add("GET", "/é?a=b", "x-who", "me", "")
	f.Add("", "", "content-length", "1", "a body")
	f.Add("POST", "/ HTTP/1.1\r\n", "Transfer-Encoding", "chunked", "0\r\n\r\n")
	f.Add("PUT", "/", "Host", "a\r\nFnfleet-Timeout: 1", "")
	f.Fuzz(func(t *testing.T, method, target, name, value, body string) {
		given := &fnfleetv1.HTTPHeader{Name: name, Value: []byte(value)}
		input, err := httpcall.Encode(&fnfleetv1.HTTPRequest{Method: method, Target: target, Headers: []*fnfleetv1.HTTPHeader{given, given}}, []byte(body))
		if err != nil {
			return
		}
		r := textproto.NewReader(bufio.NewReader(bytes.NewReader(input)))
		line, header, rest := testkit.Must(r.ReadLine()), testkit.Must(r.ReadMIMEHeader()), testkit.Must(io.ReadAll(r.R))
		length, _ := strconv.Atoi(header.Get("Content-Length"))
		if !requestLine.MatchString(line) || string(rest) != body || length != len(body) || len(header["Host"]) != 1 || len(header["Content-Length"]) > 1 {
			t.Fatalf("the request is %q", input)
		}
		for got := range header {
			if got != "Host" && got != "Content-Length" && got != http.CanonicalHeaderKey(name) || got == "Transfer-Encoding" || got == "Fnfleet-Timeout" {
				t.Fatalf("the request has the header %s", got)
			}
		}
	})
}

// The lines alternate names and values.
func FuzzResponse(f *testing.F) {
	f.Add([]byte("connection\nx-hop, keep-alive\nX-Hop\n1\nSet-Cookie\na\nset-cookie\nb\nodd"))
	f.Add([]byte("a b\nc\ntransfer-encoding\nchunked"))
	f.Fuzz(func(t *testing.T, lines []byte) {
		last := ""
		for _, h := range httpcall.Response(http.StatusOK, bytes.Split(lines, []byte("\n"))).GetHeaders() {
			name := h.GetName()
			if !httpguts.ValidHeaderFieldName(name) || name != http.CanonicalHeaderKey(name) || name < last || name == "Connection" || name == "Transfer-Encoding" {
				t.Fatalf("%q is passed on, after %q", name, last)
			}
			last = name
		}
	})
}
