// Package certs reads and issues the certificates of mutual TLS, as the three PEM files of a Kubernetes TLS Secret.
// It does not store or renew them, or decide who may call.
package certs

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The names of [Files].
const (
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
	CAFile   = "ca.crt"
)

// Files holds a certificate, its key, and the authorities that its holder trusts. It is a Secret's data.
type Files map[string][]byte

// ReadDir returns those of the three files that a folder has.
func ReadDir(dir string) (Files, error) {
	files := Files{}
	for _, name := range []string{CertFile, KeyFile, CAFile} {
		content, err := os.ReadFile(filepath.Join(dir, name)) //nolint:gosec // the operator names it
		if err == nil {
			files[name] = content
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s is not a folder with %s, %s or %s", dir, CertFile, KeyFile, CAFile)
	}
	return files, nil
}

// Pair returns the certificate with its key.
func (f Files) Pair() (tls.Certificate, error) {
	for _, name := range []string{CertFile, KeyFile} {
		if len(f[name]) == 0 {
			return tls.Certificate{}, fmt.Errorf("%s is missing or empty", name)
		}
	}
	pair, err := tls.X509KeyPair(f[CertFile], f[KeyFile])
	if err != nil {
		return pair, fmt.Errorf("%s and %s: %w", CertFile, KeyFile, err)
	}
	return pair, nil
}

// Authorities returns the certificates in ca.crt.
func (f Files) Authorities() (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(f[CAFile]) {
		return nil, fmt.Errorf("%s is missing, or holds no PEM certificate", CAFile)
	}
	return pool, nil
}

// Server returns the configuration of a server that demands a certificate from one of its authorities.
func (f Files) Server() (*tls.Config, error) {
	pair, noPair := f.Pair()
	clients, noCA := f.Authorities()
	if err := cmp.Or(noPair, noCA); err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS12,
	}, nil
}

// Client returns a client's configuration. Without ca.crt it trusts the system's authorities, and without
// the other two it presents no certificate.
func (f Files) Client() (config *tls.Config, err error) {
	config = &tls.Config{MinVersion: tls.VersionTLS12}
	if f[CAFile] != nil {
		if config.RootCAs, err = f.Authorities(); err != nil {
			return nil, err
		}
	}
	if f[CertFile] != nil || f[KeyFile] != nil {
		pair, err := f.Pair()
		if err != nil {
			return nil, err
		}
		// Sent even to a server that asks for another authority's, whose refusal then names the cause.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

// Authority issues certificates.
type Authority struct{ tls.Certificate }

// Derive returns the same authority to everyone who knows a secret, so that it need not be stored. It is
// valid whatever a machine's clock says.
func Derive(secret string) (Authority, error) {
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "fnfleet authority", 32)
	if err != nil {
		return Authority{}, err
	}
	seed[0] &= 0x7f // below the curve's order
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed)
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "fnfleet"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Authority{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return Authority{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}}, err
}

// Issue returns a new key and its certificate, for a server or a client, with the authority as ca.crt.
// Each name is a host or an address. It lasts as long as the authority.
func (a Authority) Issue(usage x509.ExtKeyUsage, names ...string) (Files, error) {
	// Not every function's TLS library takes Ed25519.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"fnfleet"}},
		NotBefore: a.Leaf.NotBefore, NotAfter: a.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.Leaf, key.Public(), a.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("issue a certificate: %w", err)
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return Files{CertFile: encode("CERTIFICATE", der), KeyFile: encode("PRIVATE KEY", private), CAFile: encode("CERTIFICATE", a.Leaf.Raw)}, err
}

// Vouches reports whether files have a server certificate that the authority issued for name, and trust the authority's clients.
func (a Authority) Vouches(files Files, name string) bool {
	config, err := files.Server()
	if err != nil {
		return false
	}
	own := x509.NewCertPool()
	own.AddCert(a.Leaf)
	_, notIssued := config.Certificates[0].Leaf.Verify(x509.VerifyOptions{Roots: own, DNSName: name})
	_, notTrusted := a.Leaf.Verify(x509.VerifyOptions{Roots: config.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return notIssued == nil && notTrusted == nil
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
