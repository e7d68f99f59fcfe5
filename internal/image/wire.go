package image

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
)

// wire carries every request. The registry library tries plain HTTP by itself for loopback and private
// addresses, and a redirect or a token service can lead to it, so it is refused here, below them all.
type wire struct {
	base  *http.Transport
	plain map[string]bool
}

// plainError is a request without TLS to a host that is not named for it.
type plainError struct{ host string }

func (e *plainError) Error() string { return "plain HTTP to " + e.host + " is not allowed" }

func plainKey(host string) string { return strings.TrimSuffix(canonicalHost(host), ":80") }

func (w *wire) allowsPlain(host string) bool { return w.plain[plainKey(host)] }

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !w.allowsPlain(req.URL.Host) {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, &plainError{host: req.URL.Host}
	}
	return w.base.RoundTrip(req)
}

// numericHost matches the old spellings of an address that a resolver may take, such as 127.1.
var numericHost = regexp.MustCompile(`(?i)(^|\.)(\d+|0x[[:xdigit:]]*)\.?$`)

// checkRedirect keeps a registry from sending a lookup to an internal address other than its own.
func checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	host := req.URL.Hostname()
	internal := numericHost.MatchString(host)
	if addr, err := netip.ParseAddr(host); err == nil {
		internal = !addr.Unmap().IsGlobalUnicast() || addr.Unmap().IsPrivate()
	}
	if internal && host != via[0].URL.Hostname() {
		return fmt.Errorf("a redirect to the internal address %s", host)
	}
	return nil
}
