// Package certs reads and issues the certificates of mutual TLS. It keeps them as Kubernetes does, in three
// named PEM files.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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

// Authorities returns those of ca.crt.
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
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS12}, nil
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
