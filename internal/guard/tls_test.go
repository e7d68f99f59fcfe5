package guard

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/certs"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestClientsAreVerifiedOnlyAgainstTheFleetsAuthority(t *testing.T) {
	authority := testkit.Must(certs.Derive("ours"))
	files := testkit.Must(authority.Issue(x509.ExtKeyUsageServerAuth, "localhost"))
	client := testkit.Must(testkit.Must(authority.Issue(x509.ExtKeyUsageClientAuth)).Pair())
	state := &tls.ConnectionState{PeerCertificates: []*x509.Certificate{client.Leaf}}
	server := NewTLS("--tls", func() (certs.Files, error) { return files, nil }, testkit.Log(t))
	testkit.Check(t, server.Load())
	testkit.Check(t, server.verify(state).Fault)

	files = certs.Files{certs.CertFile: files[certs.CertFile], certs.KeyFile: files[certs.KeyFile], certs.CAFile: []byte("-----BEGIN")}
	if server.Load() == nil || server.verify(state).Fault != nil {
		t.Error("half a ca.crt has replaced the whole one")
	}
	delete(files, certs.CAFile)
	testkit.Check(t, server.Load())
	if got := server.verify(state); got.Leaf != nil || !strings.Contains(got.Fault.Error(), "no ca.crt") {
		t.Errorf("with no ca.crt: %+v", got)
	}
}
