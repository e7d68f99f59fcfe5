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
	maxErrorBody = 32 << 10 // the library loses the status of an answer with a much longer body
	maxRedirects = 10
)

// guardedTransport carries every request to a registry, and adds the limits on responses that the library lacks.
// It also refuses plain HTTP to hosts that are not allowed it. That check is at this lowest level because the library
// tries plain HTTP by itself for private addresses, and a redirect or a token service can lead to it too.
type guardedTransport struct {
	base  *http.Transport
	plain map[string]bool // the hosts of --plain-http-registry, by plainKey
}

// plainHTTPError is the refusal of a request without TLS.
type plainHTTPError struct{ host string }

func (e *plainHTTPError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

func plainKey(host string) string { return strings.TrimSuffix(canonicalHost(host), ":80") }

func (t *guardedTransport) allowsPlain(host string) bool { return t.plain[plainKey(host)] }

// registry names a host for the library, which tries TLS first even where plain HTTP is allowed.
func (t *guardedTransport) registry(host string) (name.Registry, error) {
	if t.allowsPlain(host) {
		return name.NewRegistry(host, name.Insecure)
	}
	return name.NewRegistry(host)
}

func (t *guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.send(req)
	if err != nil {
		return nil, err
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxDocument)
	t.fixNextLink(resp)
	return resp, nil
}

// send limits the body of an error response. The caller must limit that of a 200.
func (t *guardedTransport) send(req *http.Request) (*http.Response, error) {
	if err := t.admit(req); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	resp, err := t.base.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		cutBody(resp, maxErrorBody)
	}
	return resp, nil
}

func cutBody(resp *http.Response, limit int64) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(resp.Body, limit), resp.Body}
}

func (t *guardedTransport) admit(req *http.Request) error {
	if req.URL.Scheme != "https" && !t.allowsPlain(req.URL.Host) {
		return &plainHTTPError{host: req.URL.Host}
	}
	for hops := 1; req.Response != nil; hops, req = hops+1, req.Response.Request {
		if hops >= maxRedirects {
			return errors.New("too many redirects")
		}
	}
	return nil
}

var nextLink = regexp.MustCompile(`<([^>]+)>[^,]*;\s*rel="?next\b`)

// fixNextLink rewrites a next-page link to the scheme that the library guesses for its host, because the library
// accepts no other. The library still sends the request with the scheme that worked at the login.
func (t *guardedTransport) fixNextLink(resp *http.Response) {
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		resp.Header.Del("Link") // the library would follow a link of any relation
	} else if next, err := resp.Request.URL.Parse(link[1]); err == nil {
		registry, _ := t.registry(next.Host) // the library refuses any host but the registry's
		next.Scheme = registry.Scheme()
		resp.Header.Set("Link", "<"+next.String()+`>; rel="next"`)
	}
}

// blobTransport is a guardedTransport with the caller's own limit on responses, for content larger than a document.
type blobTransport struct {
	guarded  *guardedTransport
	maxBytes int64
}

func (t blobTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.guarded.send(req)
	if err == nil && resp.StatusCode == http.StatusOK {
		cutBody(resp, t.maxBytes)
	}
	return resp, err
}
