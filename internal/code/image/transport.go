package image

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	maxDocument  = 8 << 20  // a manifest, a config or a page of tags
	maxComplaint = 32 << 10 // the library loses the status of an answer with a much longer body
	maxRedirects = 10
)

// wire carries every request. The registry library tries plain HTTP by itself for loopback and private
// addresses, and a redirect or a token service can lead to it, so it is refused here, below them all.
// Here too are the bounds that the library lacks.
type wire struct {
	base  *http.Transport
	plain map[string]bool
}

// plainError is a request without TLS to a host that is not named for it.
type plainError struct{ host string }

func (e *plainError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

func plainKey(host string) string { return strings.TrimSuffix(canonicalHost(host), ":80") }

func (w *wire) allowsPlain(host string) bool { return w.plain[plainKey(host)] }

// registry names a host for the library, which tries TLS first even where plain HTTP is allowed.
func (w *wire) registry(host string) (name.Registry, error) {
	if w.allowsPlain(host) {
		return name.NewRegistry(host, name.Insecure)
	}
	return name.NewRegistry(host)
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.send(req)
	if err != nil {
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxDocument)
	w.mendLink(resp)
	return resp, nil
}

// send leaves it to its caller to bound the body of a 200.
func (w *wire) send(req *http.Request) (*http.Response, error) {
	if err := w.admit(req); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	resp, err := w.base.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		cutBody(resp, maxComplaint)
	}
	return resp, nil
}

func cutBody(resp *http.Response, limit int64) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(resp.Body, limit), resp.Body}
}

func (w *wire) admit(req *http.Request) error {
	if req.URL.Scheme != "https" && !w.allowsPlain(req.URL.Host) {
		return &plainError{host: req.URL.Host}
	}
	for hops := 1; req.Response != nil; hops, req = hops+1, req.Response.Request {
		if hops >= maxRedirects {
			return errors.New("too many redirects")
		}
	}
	return nil
}

var nextLink = regexp.MustCompile(`<([^>]+)>[^,]*;\s*rel="?next\b`)

// mendLink gives the link to a next page the scheme that the library guesses for its host, as it accepts
// no other. It still sends the request with the scheme that worked at the login.
func (w *wire) mendLink(resp *http.Response) {
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		resp.Header.Del("Link") // the library would follow any kind
	} else if next, err := resp.Request.URL.Parse(link[1]); err == nil {
		registry, _ := w.registry(next.Host) // the library refuses any host but the registry's
		next.Scheme = registry.Scheme()
		resp.Header.Set("Link", "<"+next.String()+`>; rel="next"`)
	}
}
