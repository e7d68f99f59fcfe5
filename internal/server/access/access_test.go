package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPatterns(t *testing.T) {
	for _, tc := range []struct {
		pattern, name string
		want          bool
	}{
		{"shout", "shout", true},
		{"shout", "shouting", false},
		{"team-*", "team-a", true},
		{"team-*", "my-team-a", false},
		{"ghcr.io/acme/*", "ghcr.io/acme/tools/fn:v1", true},
		{"ghcr.io/acme/*", "ghcr.io/acme-evil/fn", false},
		{"a*b*c", "abc", true},
		{"a*b*c", "ac", false},
		{"ab*ba", "aba", false},
		{"a.c", "abc", false},
	} {
		if got := (Caller{Functions: []string{tc.pattern}}).MayUse(tc.name); got != tc.want {
			t.Errorf("%q matches %q: %t, want %t", tc.pattern, tc.name, got, tc.want)
		}
	}
	if (Caller{Functions: []string{}}).MayUse("shout") {
		t.Error("an empty list allows a function")
	}
}

func TestIdentify(t *testing.T) {
	callers := testkit.Must(Open(func() ([]byte, error) {
		return []byte(sample + "- {name: web, role: call, certificate: 'DNS:web.example.com'}"), nil
	}))
	named := func(name string) Certificate {
		return Certificate{Leaf: &x509.Certificate{Subject: pkix.Name{CommonName: name}}}
	}
	none, forged := Certificate{Fault: ErrNoCertificate}, Certificate{Fault: errors.New("unknown authority")}
	shop := Certificate{Leaf: &x509.Certificate{URIs: []*url.URL{testkit.Must(url.Parse("spiffe://example.com/shop"))}}}
	for _, tc := range []struct {
		token       string
		certificate Certificate
		want        string
	}{
		{secret, none, "is ops"},
		{secret, forged, "is ops"},
		{secret, shop, "is ops"},
		{"shop-shop-shop-shop", none, "is shop"},
		{"", shop, "is shop"},
		{"", Certificate{Leaf: &x509.Certificate{DNSNames: []string{"other", "web.example.com"}}}, "is web"},
		{"vault-vault-vault-vault", named("vault"), "is vault"},

		{"", none, "send a bearer token"},
		{"", forged, "unknown authority"},
		{"", named(""), "no caller is admitted"},
		{"", named("web.example.com"), "[CN=web.example.com]"},
		{"", named("vault"), "send a token too"},
		{"vault-vault-vault-vault", none, "no client certificate"},
		{"vault-vault-vault-vault", shop, "another client certificate"},
		{secret + "x", shop, "not one of this fleet's"},
		{fmt.Sprintf("%x", hashOf("shop-shop-shop-shop")), none, "not one of this fleet's"},
	} {
		caller, err := callers.Identify(tc.token, tc.certificate)
		got := "is " + caller.Name
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%q with %v: %s, want %q", tc.token, tc.certificate.names(), got, tc.want)
		}
	}
}
