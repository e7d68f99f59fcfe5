package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The reasons of this package's errors.
const (
	ErrMalformed                  = problem.MalformedImage
	ErrPending                    = problem.ImagePending
	ErrNotAllowed  problem.Reason = fnfleetv1.ReasonImageNotAllowed
	ErrNotFound    problem.Reason = fnfleetv1.ReasonImageNotFound
	ErrDenied      problem.Reason = fnfleetv1.ReasonImageDenied
	ErrUnusable    problem.Reason = fnfleetv1.ReasonImageUnusable
	ErrUnreachable problem.Reason = fnfleetv1.ReasonRegistryUnavailable
)

// tame makes a text from outside fit for a one-line message.
func tame(text string) string {
	const limit = 200
	var b strings.Builder
	for _, r := range text {
		if b.Len() >= limit {
			return b.String() + "..."
		}
		if !unicode.IsPrint(r) {
			r = ' '
		}
		b.WriteRune(r)
	}
	return b.String()
}

// explain gives an error of the registry library, if there is one, its kind and its message. The library
// has no types for answers that it rejects, so garbled describes them. A 404 gives absent, unless it is nil.
func (s *session) explain(err error, garbled string, absent error) error {
	if err == nil {
		return nil
	}
	host := s.repo.RegistryStr()
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return problem.Errorf(ErrUnusable, "image %s: the certificate of registry %s is not trusted (%s)", s.ref, host, tame(untrusted.Err.Error())).
			WithFix("give its authority's certificate with --registry-ca")
	}
	if status, ok := errors.AsType[*transport.Error](err); ok {
		// Inside a url.Error, it is the answer of a token service.
		if _, login := errors.AsType[*url.Error](err); status.StatusCode == http.StatusNotFound && absent != nil && !login {
			return absent
		}
		return s.explainStatus(status)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return s.garbled(fmt.Sprintf("a document of more than %d MiB", maxDocument>>20))
	}

	// Of the library's attempts with and without TLS, this finds the first. It also sheds addresses, which may be signed.
	cause, exchanged := err, false
	for {
		inner, ok := errors.AsType[*url.Error](cause)
		if !ok {
			break
		}
		cause, exchanged = inner.Err, true
	}
	if errors.Is(cause, http.ErrSchemeMismatch) {
		if s.wire.allowsPlain(host) {
			return s.unreachable("no answer over plain HTTP")
		}
		cause = &plainError{host: host}
	}
	if plain, ok := errors.AsType[*plainError](cause); ok {
		return problem.Errorf(ErrUnusable, "image %s: %s speaks plain HTTP; serve it with TLS, or allow that with --plain-http-registry %[2]s", s.ref, tame(plain.host))
	}
	// The library puts a token service's answer on a second line.
	text, _, _ := strings.Cut(cause.Error(), "\n")
	if _, network := errors.AsType[net.Error](cause); exchanged || network || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, context.Canceled) {
		return s.unreachable(text)
	}
	return s.garbled(garbled + " (" + strings.TrimSuffix(text, ":") + ")")
}

var errorCode = regexp.MustCompile(`^[A-Z_]{1,32}$`)

// explainStatus repeats only the status and its code, as the rest of an answer can echo a credential.
func (s *session) explainStatus(e *transport.Error) error {
	var code transport.ErrorCode
	answer := strings.TrimSpace(fmt.Sprint(e.StatusCode, " ", http.StatusText(e.StatusCode)))
	if len(e.Errors) > 0 && errorCode.MatchString(string(e.Errors[0].Code)) {
		code = e.Errors[0].Code
		answer += ", " + string(code)
	}
	switch status := e.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		sent := "no credentials were sent"
		if s.sent {
			sent = "credentials were sent and not accepted"
		}
		return problem.Errorf(ErrDenied, "registry %s refused image %s (%s): %s (some registries also answer so for a repository that does not exist)", s.repo.RegistryStr(), s.ref, answer, sent).
			WithFix("check the name, or give credentials that may pull it with --docker-config or imagePullSecrets")
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= 499:
		return s.unreachable(answer)
	case code == transport.NameUnknownErrorCode:
		return s.missing()
	}
	return s.garbled("the answer " + answer)
}

func (s *session) missing() error {
	return problem.Errorf(ErrNotFound, "registry %s has no image %s", s.repo.RegistryStr(), s.ref).WithFix("check the name and the tag, or push it")
}

func (s *session) unreachable(cause string) error {
	cause = strings.ReplaceAll(cause, context.DeadlineExceeded.Error(), "no answer in time")
	return problem.Errorf(ErrUnreachable, "cannot ask registry %s for image %s: %s", s.repo.RegistryStr(), s.ref, tame(cause)).
		WithFix("check the name and the network, or try again later")
}

func (s *session) garbled(what string) error {
	return problem.Errorf(ErrUnusable, "image %s: %s gave %s", s.ref, s.repo.RegistryStr(), tame(what)).WithFix("check that it is a working registry")
}
