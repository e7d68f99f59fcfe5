// Package access reads the file of --access, and says which of its callers has a token or a certificate, and what that
// caller may do. It does not see requests: guard takes the credentials from those, and the services enforce the rights.
package access

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Caller is the sender of a request.
type Caller struct {
	// Name owns the jobs that the caller submits.
	Name string
	// Admin also lets it define functions, and see pods and other callers' jobs.
	Admin bool
	// ReadOnly lets it see pods and every caller's jobs, without their data, and change or run nothing.
	ReadOnly bool
	// Functions, unless it is nil, limits it to the functions and images that match. A '*' stands for any text.
	Functions []string
}

// Anyone is the caller of a listener that does not tell callers apart.
var Anyone = Caller{Admin: true}

type callerKey struct{}

// With returns the context of a caller's request.
func With(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// From returns the caller of a request, or [Anyone].
func From(ctx context.Context) Caller {
	if c, ok := ctx.Value(callerKey{}).(Caller); ok {
		return c
	}
	return Anyone
}

// MayUse reports whether a function, or an image with no definition, is among the caller's.
func (c Caller) MayUse(function string) bool {
	return c.Functions == nil || slices.ContainsFunc(c.Functions, func(pattern string) bool { return matches(pattern, function) })
}

// MaySee reports whether the caller may know of a job.
func (c Caller) MaySee(owner, function string) bool {
	return (c.SeesAll() || owner == c.Name) && c.MayUse(function)
}

// SeesAll reports whether the caller may know of pods, of the fleet's processes and of other callers' jobs.
func (c Caller) SeesAll() bool { return c.Admin || c.ReadOnly }

// Role returns the caller's role as an access file has it.
func (c Caller) Role() string {
	switch {
	case c.ReadOnly:
		return RoleRead
	case c.Admin:
		return RoleAdminister
	}
	return RoleCall
}

// matches is not [path.Match], whose '*' stops at each '/' of an image.
func matches(pattern, name string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		_, after, found := strings.Cut(rest, part)
		rest, ok = after, ok && found
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

// rewriteTime is how long to wait before a file with a fault is read again, in case it was only half written.
const rewriteTime = 200 * time.Millisecond

// CallerList is the callers of an access file. It is safe for concurrent use.
type CallerList struct {
	read   func() ([]byte, error)
	listed atomic.Pointer[listing]
}

// listing is what one reading of the file gave.
type listing struct {
	file    []byte
	entries []entry
	faults  []error
}

// Open returns the callers of the access file that read returns. It fails if faults leave no caller at all.
func Open(read func() ([]byte, error)) (*CallerList, error) {
	l := &CallerList{read: read}
	first := l.reread(nil)
	l.listed.Store(first)
	if len(first.entries) == 0 && len(first.faults) > 0 {
		return l, first.faults[0]
	}
	return l, nil
}

// reread returns last if nothing has changed. A file that cannot be read lists nobody.
func (l *CallerList) reread(last *listing) *listing {
	file, err := l.read()
	next := &listing{file: file, faults: []error{err}}
	if err == nil {
		if last != nil && len(file) > 0 && bytes.Equal(file, last.file) {
			return last
		}
		next.entries, next.faults = parse(file)
	}
	if last != nil && len(file) == 0 && fmt.Sprint(next.faults) == fmt.Sprint(last.faults) {
		return last
	}
	return next
}

// Follow applies edits to the file until ctx ends. Only callers that are validly listed are admitted: a fault
// never keeps an earlier version of the file in force.
func (l *CallerList) Follow(ctx context.Context, every time.Duration, log *slog.Logger) {
	var reported *listing
	for more := true; more; more = sleep.For(ctx, every) {
		last := l.listed.Load()
		next := l.reread(last)
		if next != last && len(next.faults) > 0 && sleep.For(ctx, rewriteTime) {
			next = l.reread(last)
		}
		l.listed.Store(next)
		if next != reported {
			reported = next
			for _, fault := range next.faults {
				log.Error("a part of the file of --access admits nobody", "error", fault)
			}
			if len(next.entries) == 0 {
				log.Warn("the file of --access lists no caller, so nobody is admitted")
			} else {
				log.Info("access file loaded", "callers", len(next.entries))
			}
		}
	}
}

// Faults names the parts of the file that admit nobody. l may be nil.
func (l *CallerList) Faults() (faults []string) {
	if l != nil {
		for _, fault := range l.listed.Load().faults {
			faults = append(faults, fmt.Sprintf("a part of the file of --access admits nobody: %v", fault))
		}
	}
	return faults
}

// HasCertificates says whether any caller is known by one.
func (l *CallerList) HasCertificates() bool {
	return slices.ContainsFunc(l.listed.Load().entries, func(e entry) bool { return e.certificate != "" })
}

// Certificate is a client's verified certificate, or else the reason why there is none.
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

// errAnonymous refuses a request with no credentials at all.
var errAnonymous = errors.New("this fleet admits only the callers of its --access")

// Identify returns who has this token or, if it is empty, this certificate. The error is for the caller to read.
func (l *CallerList) Identify(token string, certificate Certificate) (Caller, error) {
	listed := l.listed.Load()
	entries, names, hash := listed.entries, certificate.names(), hashOf(token)
	i := slices.IndexFunc(entries, func(e entry) bool {
		if token == "" {
			return e.hash == nil && slices.Contains(names, e.certificate)
		}
		return subtle.ConstantTimeCompare(e.hash, hash) == 1
	})
	switch {
	case i >= 0 && (entries[i].certificate == "" || slices.Contains(names, entries[i].certificate)):
		return entries[i].Caller, nil
	case i < 0 && token != "" && len(listed.faults) > 0:
		return refuse(errors.New("the token is not one of this fleet's, or its entry is invalid"),
			"check it, and have the faults fixed that the dispatcher logs of the file of --access")
	case i < 0 && token != "":
		return refuse(errors.New("the token is not one of this fleet's"), "check it, or have it added to the file of --access")
	case i < 0 && errors.Is(certificate.Fault, ErrNoCertificate):
		return refuse(errAnonymous, "send a bearer token, or present a client certificate")
	case certificate.Fault != nil:
		return refuse(certificate.Fault, "present one from the authority in the ca.crt of --tls")
	case i >= 0:
		return refuse(errors.New("the token goes with another client certificate"), "present that one")
	}
	return refuse(fmt.Errorf("no caller is admitted by the certificate [%.300s] alone", strings.Join(names, ", ")),
		"send a token too, or have one of its names added to the file of --access")
}

func refuse(cause error, fix string) (Caller, error) {
	return Caller{}, &problem.Error{Reason: problem.Unauthenticated, Cause: cause, Fix: fix}
}

// TokenPrefix begins the tokens that [NewToken] makes, so that one is recognised if it turns up in the wrong place.
const TokenPrefix = "fnfleet_"

// tokenLike is the alphabet of RFC 6750, at a length that cannot be guessed.
var tokenLike = regexp.MustCompile(`[\w.~+/=-]{16,}`)

var errNoToken = problem.Errorf(problem.Unknown, "is not a token").
	WithFix("make one with fnfleet token, or write at least 16 letters, digits and -._~+/= with no space")

// NewToken returns a random bearer token.
func NewToken() string { return TokenPrefix + rand.Text() }

// ParseToken returns the token that a file holds.
func ParseToken(file []byte) (string, error) {
	text, err := krm.Text(file)
	token := strings.TrimSpace(string(text))
	if err != nil || token == "" || tokenLike.FindString(token) != token {
		return "", errNoToken
	}
	return token, nil
}

// Redact hides whatever in a text could be a token.
func Redact(text string) string { return tokenLike.ReplaceAllString(text, "...") }

// Entry returns the lines of an access file that admit the holder of a token. They have only its hash.
func Entry(name, role string, functions []string, token string) ([]byte, error) {
	node := krm.Mapping()
	krm.Set(node, "name", krm.String(name))
	krm.Set(node, "role", krm.String(role))
	if functions != nil {
		list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, pattern := range functions {
			list.Content = append(list.Content, krm.String(pattern))
		}
		krm.Set(node, "functions", list)
	}
	krm.Set(node, "tokenSHA256", krm.String(hex.EncodeToString(hashOf(token))))
	if _, err := parseEntry(node); err != nil {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err) // drops the caller's name and the line, as there is no file
		}
		return nil, err
	}
	return yaml.Marshal(krm.Sequence(node))
}
