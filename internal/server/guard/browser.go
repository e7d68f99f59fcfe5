package guard

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
)

// Hosts says by which names HTTP may be called, beyond those of loopback.
type Hosts struct {
	// Sites are names that browsers use. A '*' stands for any text.
	Sites []string
	// Any lets programs use whatever name leads here.
	Any bool
}

var crossOrigin = http.NewCrossOriginProtection()

// checkSite refuses what a page of another origin has a browser send. That includes GET, which runs a function too,
// unless the fleet is meant to serve a site, which others may link to.
func (h Hosts) checkSite(r *http.Request) error {
	strict := *r
	strict.Method = http.MethodPost
	switch {
	case crossOrigin.Check(&strict) == nil:
	case crossOrigin.Check(r) != nil:
		return errors.New("a web page of another origin may not call the fleet; call it from a program, or have a proxy serve the page and the fleet from one origin")
	// A page cannot pass for a proxy here: its browser would first ask, without that header.
	case !h.isSite(r) && !proxied(r):
		return fmt.Errorf("a web page of another origin may not call the fleet; type the address yourself, or let every page send a GET with --allow-host %.253s", hostOf(r))
	}
	return nil
}

// checkName refuses a page that has pointed its own name at the fleet, and so is of the same origin. Browsers send
// Sec-Fetch headers only to HTTPS and to loopback, so under any other name a page cannot be told from its user.
func (h Hosts) checkName(r *http.Request) error {
	host := hostOf(r)
	address, _ := netip.ParseAddr(host)
	switch {
	case host == "localhost" || address.IsLoopback() && !address.Is4In6():
	case h.isSite(r) || r.Header["Sec-Fetch-Mode"] != nil:
	case !fromBrowser(r) && (h.Any || proxied(r) || address.IsValid() || host == ""):
	default:
		return fmt.Errorf("the host %.253q may be a web page's name for this machine; call localhost, or add the name to --allow-host", host)
	}
	return nil
}

func (h Hosts) isSite(r *http.Request) bool {
	return slices.ContainsFunc(h.Sites, func(pattern string) bool {
		matched, _ := path.Match(strings.ToLower(pattern), hostOf(r))
		return matched
	})
}

func hostOf(r *http.Request) string { return strings.ToLower((&url.URL{Host: r.Host}).Hostname()) }

// fromBrowser looks for what browsers add to a request. A page can change the last two, but cannot leave Accept-Language out.
func fromBrowser(r *http.Request) bool {
	return r.Header["Origin"] != nil || r.Header["Accept-Language"] != nil || strings.Contains(r.UserAgent(), "Gecko")
}

func proxied(r *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"},
		func(name string) bool { return r.Header[name] != nil })
}
