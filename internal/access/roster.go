package access

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Roster is the callers of an access file. It is safe for concurrent use.
type Roster struct {
	read    func() ([]byte, error)
	entries atomic.Pointer[[]entry]
	// file is what the entries were read from.
	file []byte
}

// Open returns the roster of the access file that read returns.
func Open(read func() ([]byte, error)) (*Roster, error) {
	r := &Roster{read: read}
	_, err := r.load()
	return r, err
}

func (r *Roster) load() (changed bool, err error) {
	file, err := r.read()
	if err != nil || r.file != nil && bytes.Equal(file, r.file) {
		return false, err
	}
	entries, err := parse(file)
	if err != nil {
		return false, err
	}
	r.file = file
	r.entries.Store(&entries)
	return true, nil
}

// Follow applies edits to the file until ctx ends. While it is invalid, the last valid callers stay in force.
func (r *Roster) Follow(ctx context.Context, every time.Duration, log *slog.Logger) {
	var reported string
	for ticks := time.Tick(every); ctx.Err() == nil; {
		changed, err := r.load()
		switch state := fmt.Sprint(err); {
		case state == reported && !changed:
		case err != nil:
			reported = state
			log.Error("cannot use the file of --access; the last valid callers stay in force", "error", err)
		case len(*r.entries.Load()) == 0:
			reported = state
			log.Warn("the file of --access lists no caller, so nobody is admitted")
		default:
			reported = state
			log.Info("access file loaded", "callers", len(*r.entries.Load()))
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// HasCertificates says whether any caller is known by one.
func (r *Roster) HasCertificates() bool {
	return slices.ContainsFunc(*r.entries.Load(), func(e entry) bool { return e.certificate != "" })
}

// Certificate is a client's, once it has been verified, or else the reason why there is none.
type Certificate struct {
	Leaf  *x509.Certificate
	Fault error
}

// ErrNoCertificate is the fault of a client that has shown none.
var ErrNoCertificate = errors.New("the caller has no client certificate")

// names are spelled as an access file has them, and as OpenSSL prints them.
func (c Certificate) names() (names []string) {
	if c.Leaf == nil {
		return nil
	}
	if name := c.Leaf.Subject.CommonName; name != "" {
		names = append(names, "CN="+name)
	}
	for _, name := range c.Leaf.DNSNames {
		names = append(names, "DNS:"+name)
	}
	for _, uri := range c.Leaf.URIs {
		names = append(names, "URI:"+uri.String())
	}
	return names
}

// ErrAnonymous refuses a request with no credentials at all.
var ErrAnonymous = errors.New("this fleet admits only the callers of its --access")

// Identify returns who has this token or, if it is empty, this certificate. The error is for the caller to read.
func (r *Roster) Identify(token string, certificate Certificate) (Caller, error) {
	entries, names, hash := *r.entries.Load(), certificate.names(), hashOf(token)
	i := slices.IndexFunc(entries, func(e entry) bool {
		if token == "" {
			return e.hash == nil && slices.Contains(names, e.certificate)
		}
		return subtle.ConstantTimeCompare(e.hash, hash) == 1
	})
	switch {
	case i >= 0 && (entries[i].certificate == "" || slices.Contains(names, entries[i].certificate)):
		return entries[i].Caller, nil
	case i < 0 && token != "":
		return Caller{}, errors.New("the token is not one of this fleet's; check it, or have it added to the file of --access")
	case i < 0 && errors.Is(certificate.Fault, ErrNoCertificate):
		return Caller{}, fmt.Errorf("%w; send a bearer token, or present a client certificate", ErrAnonymous)
	case certificate.Fault != nil:
		return Caller{}, fmt.Errorf("%w; present one from the authority in the ca.crt of --tls", certificate.Fault)
	case i >= 0:
		return Caller{}, errors.New("the token goes with another client certificate; present that one")
	}
	return Caller{}, fmt.Errorf("no caller is admitted by the certificate [%.300s] alone; send a token too, or have one of its names added to the file of --access", strings.Join(names, ", "))
}
