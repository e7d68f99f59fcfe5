package callback

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Words of --allow-callback.
const (
	// Loopback allows localhost and the loopback addresses.
	Loopback = "loopback"
	// None allows nothing. It turns off a default.
	None = "none"
)

const maxURL = 2048

// Allowlist says where callbacks may go. The zero value allows none.
//
// It is asked twice. A URL must match one of its patterns. And as whoever owns a name decides where it leads, the address that
// is dialled must be one that such a name may have.
type Allowlist struct{ rules []rule }

// rule is a pattern. It has either addresses or a host, and its other fields match anything if they are empty.
type rule struct {
	addresses netip.Prefix
	// host is a name, "*" or "*.DOMAIN".
	host               string
	scheme, port, path string
}

// ParseAllowlist reads the patterns of --allow-callback.
func ParseAllowlist(patterns []string) (list Allowlist, err error) {
	for _, pattern := range patterns {
		parts := []string{pattern}
		switch strings.ToLower(pattern) {
		case None:
			continue
		case Loopback:
			parts = []string{"localhost", "127.0.0.0/8", "::1"}
		}
		for _, part := range parts {
			r, ok := parseRule(part)
			if !ok {
				before, _, _ := strings.Cut(pattern[strings.LastIndex(pattern, "@")+1:], "?") // the rest may be a token
				return Allowlist{}, problem.Errorf(problem.InvalidArgument, "--allow-callback has %.80q, which is no pattern", before).
					WithFix("write a host such as hooks.example.com or *.example.com, the start of a URL with no user or query, " +
						"a range such as 10.1.0.0/16, * for any public host, or loopback")
			}
			list.rules = append(list.rules, r)
		}
	}
	return list, nil
}

func parseRule(pattern string) (r rule, ok bool) {
	if addresses, err := netip.ParsePrefix(pattern); err == nil {
		return rule{addresses: addresses.Masked()}, true
	}
	if addr, err := netip.ParseAddr(pattern); err == nil {
		return rule{addresses: only(addr)}, true
	}
	if !strings.Contains(pattern, "://") {
		pattern = "//" + pattern
	}
	u, err := url.Parse(pattern)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" || u.Scheme != "" && defaultPorts[u.Scheme] == "" {
		return r, false
	}
	r = rule{host: hostOf(u), scheme: u.Scheme, path: strings.TrimRight(u.Path, "/*")}
	if r.port, ok = portOf(u); !ok || strings.Contains(r.path, "*") {
		return r, false
	}
	if addr, err := netip.ParseAddr(r.host); err == nil {
		r.addresses, r.host = only(addr), ""
		return r, u.Scheme != "" || r.path == "" // or else it is a range with a wrong length
	}
	return r, r.host == "*" || hostName.MatchString(strings.TrimPrefix(r.host, "*."))
}

func only(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()) }

var (
	defaultPorts = map[string]string{"http": "80", "https": "443"}
	hostName     = regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
)

func hostOf(u *url.URL) string { return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".") }

// portOf returns the port of a URL in one spelling. It is empty if there is neither a port nor a scheme.
func portOf(u *url.URL) (port string, ok bool) {
	if u.Port() == "" {
		return defaultPorts[u.Scheme], true
	}
	n, err := strconv.ParseUint(u.Port(), 10, 16)
	return strconv.FormatUint(n, 10), err == nil && n > 0
}

// Check returns the receiver of a callback's URL, which is its scheme, host and port, if the URL is allowed. No error
// quotes more of the URL than that.
func (a Allowlist) Check(callback string) (receiver string, err error) {
	if len(callback) > maxURL {
		return "", problem.Errorf(problem.InvalidArgument, "the callback's URL has %d bytes", len(callback)).WithFix("use at most %d", maxURL)
	}
	u, err := url.Parse(callback)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" || strings.ContainsFunc(callback, unicode.IsSpace) {
		return "", problem.Errorf(problem.InvalidArgument, "the callback is no http or https URL").
			WithFix("write one such as https://example.com/hooks, with any space as %s", "%20")
	}
	host := hostOf(u)
	addr, _ := netip.ParseAddr(host)
	port, ok := portOf(u)
	isASCII := !strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII })
	if !ok || !isASCII || len(host) > 253 || addr.Zone() != "" || !addr.IsValid() && !hostName.MatchString(host) {
		return "", problem.Errorf(problem.InvalidArgument, "the callback's URL has the host %.80q", u.Host).
			WithFix("write an address, or a name in ASCII or punycode, and any port as a number from 1 to 65535")
	}
	receiver = u.Scheme + "://" + strings.TrimSuffix(net.JoinHostPort(host, port), ":"+defaultPorts[u.Scheme])

	for _, r := range a.rules {
		if r.hasHost(host, addr.Unmap()) && cmp.Or(r.scheme, u.Scheme) == u.Scheme && cmp.Or(r.port, port) == port && r.hasPath(u) {
			return receiver, nil
		}
	}
	if len(a.rules) == 0 {
		return "", problem.Errorf(problem.PermissionDenied, "this fleet allows no callbacks").
			WithFix("start its dispatchers with --allow-callback %s", receiver)
	}
	return "", problem.Errorf(problem.PermissionDenied, "the callback's URL, at %s, matches no pattern of --allow-callback", receiver).
		WithFix("use one that does, or add %s to that flag of the dispatchers", receiver)
}

// hasHost matches a URL's host. addr is valid if the host is an address.
func (r rule) hasHost(host string, addr netip.Addr) bool {
	switch {
	case addr.IsValid():
		return r.hasAddress(addr) || r.host == "*" && scopeOf(addr) == public
	case r.host == "*":
		return scopeOfName(host) == public
	case strings.HasPrefix(r.host, "*."):
		return strings.HasSuffix(host, r.host[1:])
	}
	return r.host == host
}

// hasAddress leaves loopback and link-local addresses out of a wider range, such as 0.0.0.0/0. They must be named.
func (r rule) hasAddress(addr netip.Addr) bool {
	scope := scopeOf(addr)
	return r.addresses.Contains(addr) && scope != unusable && (scope == public || scope == private || scope == scopeOf(r.addresses.Addr()))
}

// hasPath matches whole segments. A path that a server could take to lead out of the pattern's does not match.
func (r rule) hasPath(u *url.URL) bool {
	climbs := strings.Contains(u.Path, "..") || strings.ContainsAny(u.Path, `\%`)
	return r.path == "" || !climbs && strings.HasPrefix(u.Path+"/", path.Clean(r.path)+"/")
}

// checkDial refuses an address that the host of an allowed URL must not lead to.
func (a Allowlist) checkDial(host string, addr netip.Addr) error {
	host, addr = strings.TrimSuffix(strings.ToLower(host), "."), addr.Unmap().WithZone("")
	scope, named := scopeOf(addr), scopeOfName(host)
	if literal, err := netip.ParseAddr(host); err == nil && literal.Unmap() == addr || scope == named || scope == public && named == private {
		return nil
	}
	if slices.ContainsFunc(a.rules, func(r rule) bool { return r.port == "" && r.hasAddress(addr) }) {
		return nil
	}
	return problem.Errorf(problem.PermissionDenied, "%s leads to the %s address %s", host, scope, addr).
		WithFix("if that is right, add the address or its range to --allow-callback")
}

// scope is how far an address is from the fleet.
type scope int

const (
	public scope = iota
	private
	loopback
	// linkLocal is where clouds serve a machine's credentials.
	linkLocal
	unusable
)

func (s scope) String() string {
	return []string{"public", "private", "loopback", "link-local", "unusable"}[s]
}

var (
	thisNetwork, globalIPv6 = netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("2000::/3")
	// notOnInternet holds what [netip.Addr.IsPrivate] leaves out: ranges that networks use inside, and those that carry an
	// IPv4 address, which may be a private one.
	notOnInternet = []netip.Prefix{
		netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("192.0.0.0/24"), netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("240.0.0.0/4"), netip.MustParsePrefix("2001::/32"), netip.MustParsePrefix("2002::/16"),
	}
	// nat64 is how a network with only IPv6 reaches the IPv4 address in the last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
)

func scopeOf(addr netip.Addr) scope {
	switch {
	case nat64.Contains(addr):
		return scopeOf(netip.AddrFrom4([4]byte(addr.AsSlice()[12:])))
	case addr.IsLoopback():
		return loopback
	case addr.IsLinkLocalUnicast():
		return linkLocal
	case !addr.IsGlobalUnicast(), thisNetwork.Contains(addr):
		return unusable
	case addr.IsPrivate(), addr.Is6() && !globalIPv6.Contains(addr), slices.ContainsFunc(notOnInternet, func(p netip.Prefix) bool { return p.Contains(addr) }):
		return private
	}
	return public
}

// scopeOfName says where a name belongs. Only a network's own DNS answers for one that has no dot, as in Compose, or one of
// these endings, as in Kubernetes.
func scopeOfName(host string) scope {
	switch last := host[strings.LastIndex(host, ".")+1:]; last {
	case "localhost":
		return loopback
	case host, "svc", "local", "internal":
		return private
	}
	return public
}
