package guard

import (
	"context"
	"crypto/tls"
	"encoding/json"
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

	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// functionAuthorization carries a function's own Authorization past the fleet's.
const functionAuthorization = "Fnfleet-Function-Authorization"

// Serve is [http.Server.Serve] behind the guard.
func (g *Guard) Serve(server *http.Server, listener net.Listener) error {
	server.Handler, server.ErrorLog = g.handler(server.Handler), log.New(serverLog{g}, "", 0)
	if g.TLS != nil {
		perConnection := func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.tlsConfig() }
		listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: perConnection})
	}
	return server.Serve(listener)
}

func (g *Guard) handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		public := isPublic(r)
		if err := g.Hosts.checkOrigin(r); err != nil && !public {
			refuse(w, err)
			return
		}
		switch path := r.URL.EscapedPath(); {
		case path == "/healthz" || path == "/readyz", public && g.Callers != nil:
		case g.Callers != nil:
			caller, err := g.identify(r.Header["Authorization"], g.TLS.verify(r.TLS))
			if err != nil {
				g.warnOfRefusal("a caller was refused", "caller", r.RemoteAddr, "error", err)
				challenge(w, r, problem.From(err))
				return
			}
			r = r.WithContext(access.With(r.Context(), caller))
			if strings.HasPrefix(r.URL.Path, "/v1/") && r.URL.Query().Has("follow") { // a stream, which may outlast its caller's rights
				ctx, end := context.WithCancelCause(r.Context())
				defer end(nil)
				go g.endIfRightsChange(ctx, end, r.Header["Authorization"], g.TLS.verify(r.TLS))
				r = r.WithContext(ctx)
			}
		case g.TLS == nil: // a token or TLS already defeats DNS rebinding
			if err := g.Hosts.checkHost(r); err != nil {
				refuse(w, err)
				return
			}
		}
		g.removeToken(r.Header)
		next.ServeHTTP(w, r)
	})
}

// publicPath matches the page's files and the API's description. A path that a mux would clean is not among them.
var publicPath = regexp.MustCompile(`^/(ui(/([a-z]+\.[a-z]+)?)?|openapi\.(json|yaml))?$`)

// isPublic reports whether a request is for a file that is the same in every fleet. A browser must have the page before
// it can ask for a token, and other sites may link to it.
func isPublic(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && publicPath.MatchString(r.URL.EscapedPath())
}

// removeToken removes the fleet's token, so that no function or job sees it. A caller may send one even to a fleet with no --access.
func (g *Guard) removeToken(header http.Header) {
	if g.Callers != nil || strings.Contains(strings.Join(header["Authorization"], " "), access.TokenPrefix) {
		delete(header, "Authorization")
	}
	if own, ok := header[functionAuthorization]; ok {
		header["Authorization"] = own
		delete(header, functionAuthorization)
	}
}

func challenge(w http.ResponseWriter, r *http.Request, err *problem.Error) {
	scheme := `Bearer realm="fnfleet"`
	if r.Header["Authorization"] != nil {
		scheme += `, error="invalid_token"`
		if strings.HasPrefix(r.URL.Path, "/fn/") {
			err = err.WithFix("%s; a function's own goes in %s", err.Fix, functionAuthorization)
		}
	}
	w.Header().Set("WWW-Authenticate", scheme)
	refuse(w, err)
}

// refuse answers as the API does. It closes the connection: to reuse that, the server would wait for the request's body.
func refuse(w http.ResponseWriter, err error) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
	w.Header().Set("Connection", "close")
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(problem.HTTPStatus(err))
	body := map[string]view.Error{"error": {Reason: status.Code(err).String(), Message: err.Error()}}
	_ = json.NewEncoder(w).Encode(body) // it fails only if the caller has gone
}

// handshakeLines is the text by which net/http's errors are recognised. A server reports them only as lines of its log.
var handshakeLines = struct{ prefix, hungUpSuffix string }{
	prefix:       "http: TLS handshake error ",
	hungUpSuffix: "EOF", // the client only opened and closed the connection, as a TCP probe does
}

// serverLog takes the log of an [http.Server].
type serverLog struct{ *Guard }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if cause, ok := strings.CutPrefix(text, handshakeLines.prefix); !ok {
		l.Log.Error(text)
	} else if !strings.HasSuffix(cause, handshakeLines.hungUpSuffix) {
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

var (
	crossOrigin    = http.NewCrossOriginProtection()
	errCrossOrigin = problem.Errorf(problem.PermissionDenied, "a web page of another origin may not call the fleet")
)

// checkOrigin refuses what a page of another origin has a browser send. That includes GET, which runs a function too,
// unless the fleet is meant to serve a site, which others may link to.
func (h Hosts) checkOrigin(r *http.Request) error {
	strict := *r
	strict.Method = http.MethodPost
	switch {
	case crossOrigin.Check(&strict) == nil:
	case crossOrigin.Check(r) != nil:
		return errCrossOrigin.WithFix("call it from a program, or have a proxy serve the page and the fleet from one origin")
	// A page cannot fake a proxy's headers here: its browser would first send a preflight request, which lacks them.
	case !h.isAllowed(r) && !proxied(r):
		return errCrossOrigin.WithFix("type the address yourself, or let every page send a GET with --allow-host %.253s", hostOf(r))
	}
	return nil
}

// checkHost refuses DNS rebinding: a page that has pointed its own name at the fleet, and so has the same origin. Browsers send
// Sec-Fetch headers only to HTTPS and to loopback, so under any other name a page cannot be told from its user.
func (h Hosts) checkHost(r *http.Request) error {
	host := hostOf(r)
	address, _ := netip.ParseAddr(host)
	switch {
	case host == "localhost" || address.IsLoopback() && !address.Is4In6():
	case h.isAllowed(r) || r.Header["Sec-Fetch-Mode"] != nil:
	case !fromBrowser(r) && (h.Any || proxied(r) || address.IsValid() || host == ""):
	default:
		return problem.Errorf(problem.PermissionDenied, "the host %.253q may be a web page's name for this machine", host).
			WithFix("call localhost, or add the name to --allow-host")
	}
	return nil
}

func (h Hosts) isAllowed(r *http.Request) bool {
	return slices.ContainsFunc(h.Sites, func(pattern string) bool {
		matched, _ := path.Match(strings.ToLower(pattern), hostOf(r))
		return matched
	})
}

func hostOf(r *http.Request) string { return strings.ToLower((&url.URL{Host: r.Host}).Hostname()) }

// fromBrowser reports whether r has a header that browsers add. A page's script can change the values of User-Agent and
// Accept-Language, but cannot leave Accept-Language out.
func fromBrowser(r *http.Request) bool {
	return r.Header["Origin"] != nil || r.Header["Accept-Language"] != nil || strings.Contains(r.UserAgent(), "Gecko")
}

func proxied(r *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"},
		func(name string) bool { return r.Header[name] != nil })
}
