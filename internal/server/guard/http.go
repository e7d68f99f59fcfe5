package guard

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// functionAuthorization carries a function's own Authorization past the fleet's.
const functionAuthorization = "Fnfleet-Function-Authorization"

// Serve is [http.Server.Serve] behind the guard.
func (g *Guard) Serve(server *http.Server, listener net.Listener) error {
	server.Handler, server.ErrorLog = g.handler(server.Handler), log.New(serverLog{g}, "", 0)
	if g.TLS != nil {
		listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.handshake() }})
	}
	return server.Serve(listener)
}

func (g *Guard) handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		public := isPublic(r)
		if err := g.Hosts.checkSite(r); err != nil && !public {
			refuse(w, http.StatusForbidden, codes.PermissionDenied, err.Error())
			return
		}
		switch path := r.URL.EscapedPath(); {
		case path == "/healthz" || path == "/readyz", public && g.Callers != nil:
		case g.Callers != nil:
			caller, err := g.identify(r.Header["Authorization"], g.TLS.verify(r.TLS))
			if err != nil {
				g.warnOfRefusal("a caller was refused", "caller", r.RemoteAddr, "error", err)
				challenge(w, r, err.Error())
				return
			}
			r = r.WithContext(access.With(r.Context(), caller))
		case g.TLS == nil: // a page that has rebound its name has no token, and no certificate is for that name
			if err := g.Hosts.checkName(r); err != nil {
				refuse(w, http.StatusForbidden, codes.PermissionDenied, err.Error())
				return
			}
		}
		g.takeToken(r.Header)
		next.ServeHTTP(w, r)
	})
}

// publicPath matches the page's files and the API's description. A path that a mux would clean is not among them.
var publicPath = regexp.MustCompile(`^/(ui(/([a-z]+\.[a-z]+)?)?|openapi\.(json|yaml))?$`)

// isPublic tells a request for what is the same in every fleet. A browser must have the page before it can ask for a
// token, and other sites may link to it.
func isPublic(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && publicPath.MatchString(r.URL.EscapedPath())
}

// takeToken keeps the fleet's token from functions and jobs. Callers may have one before the fleet asks for it.
func (g *Guard) takeToken(header http.Header) {
	if g.Callers != nil || slices.ContainsFunc(header["Authorization"], func(value string) bool { return strings.Contains(value, access.TokenPrefix) }) {
		delete(header, "Authorization")
	}
	if own, ok := header[functionAuthorization]; ok {
		header["Authorization"] = own
		delete(header, functionAuthorization)
	}
}

func challenge(w http.ResponseWriter, r *http.Request, message string) {
	scheme := `Bearer realm="fnfleet"`
	if r.Header["Authorization"] != nil {
		scheme += `, error="invalid_token"`
		if strings.HasPrefix(r.URL.Path, "/fn/") {
			message += "; a function's own goes in " + functionAuthorization
		}
	}
	w.Header().Set("WWW-Authenticate", scheme)
	refuse(w, http.StatusUnauthorized, codes.Unauthenticated, message)
}

// refuse answers as the API does. It ends the connection, as the server would wait for the body to keep it.
func refuse(w http.ResponseWriter, status int, code codes.Code, message string) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	w.Header().Set("Connection", "close")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]view.Error{"error": {Reason: code.String(), Message: message}}) // it fails only if the caller has gone
}

// serverLog takes the lines of an [http.Server], which has no other way to tell of a handshake.
type serverLog struct{ *Guard }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if cause, ok := strings.CutPrefix(text, "http: TLS handshake error "); !ok {
		l.Log.Error(text)
	} else if !strings.HasSuffix(cause, "EOF") {
		l.handshakeFailed("error", cause)
	}
	return len(line), nil
}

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
