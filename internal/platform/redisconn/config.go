package redisconn

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Kind is a way to run Redis.
type Kind string

// The kinds. Sentinel and Cluster are also the suffixes of URL schemes, as in redis+cluster://.
const (
	Single   Kind = "single"
	Sentinel Kind = "sentinel"
	Cluster  Kind = "cluster"
)

// Config says how to reach Redis.
type Config struct {
	// Options are those of each server's connections. Their Addr is the first of Addrs.
	redis.Options
	Kind Kind
	// Addrs are the server, the sentinels, or some of the cluster's nodes.
	Addrs []string
	// Master is the sentinels' name for the server.
	Master                             string
	SentinelUsername, SentinelPassword string
	// ServerName, unless it is empty, is the name in every server's certificate, in place of its address.
	ServerName string
	// CertsDir may name a folder with the authorities to trust, a client certificate, or both.
	CertsDir string
	// Replicas is how many replicas a submission waits for.
	Replicas int
}

const encodeFix = ", and percent-encode any of / ? # % in the password"

var (
	errNotURL = problem.Errorf(problem.Unknown, "not a Redis URL")
	errOption = problem.Errorf(problem.Unknown, "not a Redis URL: an option after '?' is unknown or has a bad value").
			WithFix("correct or remove it")
	errOfKind = map[Kind]error{
		Single: errNotURL.WithFix("write it as redis://[USER:PASSWORD@]HOST:PORT[/DB]%s; "+
			"several hosts need redis+sentinel:// or redis+cluster://", encodeFix),
		Sentinel: errNotURL.WithFix("write it as redis+sentinel://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER[/DB]%s", encodeFix),
		Cluster:  errNotURL.WithFix("write it as redis+cluster://[USER:PASSWORD@]HOST:PORT[,HOST:PORT...], with no database%s", encodeFix),
	}

	// severalHosts matches a URL of Sentinel or Cluster. Its groups are the scheme, the kind, USER:PASSWORD@, the hosts,
	// the master and the database.
	severalHosts = regexp.MustCompile(`^(rediss?)\+(sentinel|cluster)://(?:([^/?]*@)?([^/?@]+)(?:/([^/?@]*))?(/\d*)?$)?`)
)

// Parse reads a Redis URL. Its errors repeat no part of the URL. The libraries' errors do, and a
// password with a character such as '/' in it ends up in any part.
func Parse(rawURL string) (*Config, error) {
	// A Secret that was made from a file ends in a line break.
	base, query, _ := strings.Cut(strings.TrimSpace(rawURL), "?")
	c := &Config{Kind: Single}
	if match := severalHosts.FindStringSubmatch(base); match != nil {
		c.Kind, c.Master = Kind(match[2]), match[5]
		c.Addrs = addresses(c.Kind, match[4])
		if c.Addrs == nil || (c.Kind == Sentinel) != (c.Master != "") {
			return nil, errOfKind[c.Kind]
		}
		base = match[1] + "://" + match[3] + c.Addrs[0] + match[6]
	}
	// What comes before a '#' or a '?' in a password could pass for the port.
	opts, err := redis.ParseURL(base)
	if err != nil || strings.Contains(rawURL, "#") || opts.Network == "tcp" && strings.Contains(opts.Addr, ",") {
		return nil, errOfKind[c.Kind]
	}

	options, malformed := url.ParseQuery(query)
	take := func(name string) string {
		defer options.Del(name)
		return options.Get(name)
	}
	c.ServerName = take("server_name")
	if c.Kind == Sentinel {
		c.SentinelUsername, c.SentinelPassword = take("sentinel_username"), take("sentinel_password")
	}
	opts, err = redis.ParseURL(base + "?" + options.Encode())
	if err = cmp.Or(malformed, err); err != nil && strings.Contains(query, "@") {
		return nil, errOfKind[c.Kind]
	} else if err != nil {
		return nil, errOption
	}
	if c.Kind == Cluster && opts.DB != 0 {
		return nil, errOfKind[Cluster]
	}
	c.Options = *opts
	if c.Kind == Single {
		c.Addrs = []string{c.Addr}
	}
	return c, nil
}

// addresses returns nil if any host is malformed.
func addresses(kind Kind, hosts string) (addrs []string) {
	for host := range strings.SplitSeq(hosts, ",") {
		u, err := url.Parse("//" + strings.TrimSpace(host))
		if err != nil || u.Hostname() == "" {
			return nil
		}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[Kind]string{Sentinel: "26379", Cluster: "6379"}[kind])))
	}
	return addrs
}
