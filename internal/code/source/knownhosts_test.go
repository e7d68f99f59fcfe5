package source

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestTheKnownKindOfHostKeyIsAskedFor(t *testing.T) {
	key := testkit.Must(ssh.NewPublicKey(testkit.Must(rsa.GenerateKey(rand.Reader, 1024)).Public()))
	known := testkit.Must(parseKnownHosts("Example.com " + string(ssh.MarshalAuthorizedKey(key))))
	if got := known.of("example.COM:22").algorithms()[0]; got != ssh.KeyAlgoRSASHA512 {
		t.Errorf("asked for %s first", got)
	}
}

func TestHostCertificates(t *testing.T) {
	newSigner := func() ssh.Signer {
		_, key, _ := ed25519.GenerateKey(nil)
		return testkit.Must(ssh.NewSignerFromKey(key))
	}
	authority := newSigner()
	certificate := &ssh.Certificate{
		Key: newSigner().PublicKey(), CertType: ssh.HostCert, ValidPrincipals: []string{"git.example.com"}, ValidBefore: ssh.CertTimeInfinity,
	}
	testkit.Check(t, certificate.SignCert(rand.Reader, authority))
	key := string(ssh.MarshalAuthorizedKey(authority.PublicKey()))
	for _, tc := range []struct {
		known, address string
		trusted        bool
	}{
		{"@cert-authority *.example.com " + key, "git.example.com:22", true},
		{"@cert-authority *.example.com " + key, "other.example.com:22", false},
		{"@cert-authority *.example.org " + key, "git.example.com:22", false},
		{"@cert-authority *.example.com " + key + "@revoked * " + key, "git.example.com:22", false},
		{"git.example.com " + key, "git.example.com:22", false},
	} {
		if err := testkit.Must(parseKnownHosts(tc.known)).of(tc.address).verify(tc.address, nil, certificate); (err == nil) != tc.trusted {
			t.Errorf("%s with %q: %v", tc.address, tc.known, err)
		}
	}
}
