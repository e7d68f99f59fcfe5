package guard

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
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
	if server.Load() == nil || server.verify(state).Fault == nil {
		t.Error("an authority that a broken ca.crt no longer has is still trusted")
	}
	others := testkit.Must(testkit.Must(certs.Derive("theirs")).Issue(x509.ExtKeyUsageServerAuth, "localhost"))
	key := files[certs.KeyFile]
	files = certs.Files{certs.CertFile: files[certs.CertFile], certs.KeyFile: []byte("-----BEGIN"), certs.CAFile: others[certs.CAFile]}
	if server.Load() == nil || server.verify(state).Fault == nil || server.valid.Load().pair.Leaf == nil {
		t.Error("with a broken tls.key, the last valid pair should stay and the removed authority should not")
	}
	files[certs.KeyFile] = key
	delete(files, certs.CAFile)
	testkit.Check(t, server.Load())
	if got := server.verify(state); got.Leaf != nil || !strings.Contains(got.Fault.Error(), "no ca.crt") {
		t.Errorf("with no ca.crt: %+v", got)
	}
}
