package callback

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// These tests only call pure functions, and dial nothing.

func allowing(patterns string) Allowlist {
	return testkit.Must(ParseAllowlist(strings.Fields(patterns)))
}

func TestAURLMustMatchAPattern(t *testing.T) {
	for patterns, c := range map[string]struct{ allowed, refused string }{
		"":         {"", "http://localhost http://example.com"},
		"none":     {"", "http://localhost http://none"},
		"loopback": {"http://localhost:8080/a HTTP://LOCALHOST. https://127.0.0.2 http://[::1]:1", "http://example.com http://0.0.0.0 http://localhost.example.com http://localhost@example.com"},
		"*": {"https://example.com/a?b http://203.0.113.1:81",
			"http://localhost http://a.localhost http://redis http://a.b.svc http://127.0.0.1 http://2130706433 http://10.0.0.1 http://169.254.1.1 " +
				"http://100.64.0.1 http://[::ffff:10.0.0.1] http://[64:ff9b::a00:1] http://[2002:a00:1::] http://[fd00::1] http://[::a00:1] http://[::]"},
		"Hooks.Example.com":             {"http://hooks.example.com:81 https://u:p@hooks.example.com", "http://a.hooks.example.com http://hooks.example.com.test"},
		"*.example.com:8443":            {"https://a.b.example.com:8443", "https://example.com:8443 https://aexample.com:8443 https://a.example.com"},
		"https://example.com/hooks/*":   {"https://example.com/hooks https://example.com:443/hooks/a?b", "http://example.com/hooks https://example.com:1/hooks https://example.com/hooksa https://example.com/hooks/../a https://example.com/hooks/%2e%2e/a https://example.com/hooks/%252e%252e/a"},
		"10.1.0.0/16 http://[fd00::1]/": {"http://10.1.2.3:81 http://[fd00::1]/a", "http://10.2.0.1 http://[fd00::1]:81"},
		"0.0.0.0/0":                     {"http://10.0.0.1", "http://127.0.0.1 http://169.254.1.1 http://0.0.0.0 http://224.0.0.1 http://example.com"},
	} {
		for url := range strings.FieldsSeq(c.allowed) {
			if _, err := allowing(patterns).Check(url); err != nil {
				t.Errorf("%q refuses %s: %v", patterns, url, err)
			}
		}
		for url := range strings.FieldsSeq(c.refused) {
			if _, err := allowing(patterns).Check(url); !errors.Is(err, problem.PermissionDenied) {
				t.Errorf("%q and %s: got %v", patterns, url, err)
			}
		}
	}
}

func TestAReceiverHasOneSpelling(t *testing.T) {
	for url, want := range map[string]string{
		"HTTPS://u:p@Example.com.:0443/a?b": "https://example.com", "http://example.com:8080": "http://example.com:8080", "http://[::1]": "http://[::1]",
	} {
		if got, err := allowing("* loopback").Check(url); got != want {
			t.Errorf("%s: got %q, %v", url, got, err)
		}
	}
}

func TestBadInputIsRefusedWithoutQuotingAToken(t *testing.T) {
	for _, url := range []string{
		"example.com/TOKEN", "ftp://example.com/TOKEN", "http:///TOKEN", "http://example.com/%zzTOKEN", "http://example.com/a TOKEN", "http://example.com/\r\nTOKEN",
		"http://example.com:99999/TOKEN", "http://u:TOKEN@bücher.example", "http://\u212aey.example/TOKEN", "http://[fe80::1%25a]/TOKEN", "http://example.com/" + strings.Repeat("TOKEN", 500),
	} {
		if _, err := allowing("*").Check(url); !errors.Is(err, problem.InvalidArgument) || strings.Contains(err.Error(), "TOKEN") {
			t.Errorf("%.50q: got %v", url, err)
		}
	}
	for _, pattern := range []string{"10.0.0.0/33", "a*.example.com", "ftp://example.com", "https://u:TOKEN@example.com", "example.com?TOKEN", "example.com/*/a", "example.com:0", "http://"} {
		if _, err := ParseAllowlist([]string{pattern}); !errors.Is(err, problem.InvalidArgument) || strings.Contains(err.Error(), "TOKEN") {
			t.Errorf("pattern %q: got %v", pattern, err)
		}
	}
}

func TestANameMustLeadWhereItBelongs(t *testing.T) {
	for _, c := range []struct{ patterns, host, allowed, refused string }{
		{"example.com", "example.com", "203.0.113.1 2001:db8::1 64:ff9b::cb00:7101", "127.0.0.1 ::1 10.0.0.1 ::ffff:10.0.0.1 169.254.1.1 fe80::1%a 0.0.0.0"},
		{"example.com 10.1.0.0/16 10.2.0.1:80", "example.com", "10.1.0.1", "10.2.0.1"},
		{"*.svc", "Shop.Prod.svc.", "10.0.0.1 fd00::1 203.0.113.1", "127.0.0.1 169.254.1.1"},
		{"loopback", "localhost", "127.0.0.1 ::1", "10.0.0.1 203.0.113.1"},
		{"http://10.0.0.1:81", "10.0.0.1", "10.0.0.1", "10.0.0.2"},
	} {
		for want, addresses := range map[bool]string{true: c.allowed, false: c.refused} {
			for addr := range strings.FieldsSeq(addresses) {
				if err := allowing(c.patterns).checkDial(c.host, netip.MustParseAddr(addr)); (err == nil) != want {
					t.Errorf("%q, with %s at %s: got %v", c.patterns, c.host, addr, err)
				}
			}
		}
	}
}
