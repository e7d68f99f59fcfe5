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

// errorTexts rewrites the errors of go-containerregistry, and of what it calls, where they have no type to go by.
var errorTexts = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`(?s), out:.*`), ""}, // a credential helper's output follows, and may hold a secret
	{regexp.MustCompile(`(?s):?\n.*`), ""},   // a token service's response follows, and may hold a token
	{regexp.MustCompile(`context deadline exceeded`), "no answer in time"},
}

// libraryText returns the text of a library's error in a form that callers may see.
func libraryText(err error) string {
	text := err.Error()
	for _, row := range errorTexts {
		text = row.pattern.ReplaceAllLiteralString(text, row.replacement)
	}
	return text
}

// oneLine shortens untrusted text and blanks its control characters, for use in a message.
func oneLine(text string) string {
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

// explain gives a reason and a fix to an error of go-containerregistry, which may be nil. The library has no types for
// responses that it rejects, so the caller describes those in badAnswer. A 404 gives absent, unless that is nil.
func (s *session) explain(err error, badAnswer string, absent error) error {
	if err == nil {
		return nil
	}
	host := s.repo.RegistryStr()
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return problem.Errorf(ErrUnusable, "image %s: the certificate of registry %s is not trusted (%s)",
			s.ref, host, oneLine(untrusted.Err.Error())).
			WithFix("give its authority's certificate with --registry-ca")
	}
	if status, ok := errors.AsType[*transport.Error](err); ok {
		// A status inside a url.Error comes from the token service, and says nothing about the image.
		if _, login := errors.AsType[*url.Error](err); status.StatusCode == http.StatusNotFound && absent != nil && !login {
			return absent
		}
		return s.explainStatus(status)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return s.badAnswer(fmt.Sprintf("a document of more than %d MiB", maxDocument>>20))
	}

	inRequest, cause := withoutURLs(err)
	if errors.Is(cause, http.ErrSchemeMismatch) {
		if s.transport.allowsPlain(host) {
			return s.unreachable("no answer over plain HTTP")
		}
		cause = &plainHTTPError{host: host}
	}
	if plain, ok := errors.AsType[*plainHTTPError](cause); ok {
		return problem.Errorf(ErrUnusable, "image %s: %s speaks plain HTTP", s.ref, oneLine(plain.host)).
			WithFix("serve it with TLS, or allow that with --plain-http-registry %s", oneLine(plain.host))
	}
	_, network := errors.AsType[net.Error](cause)
	if inRequest || network || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, context.Canceled) {
		return s.unreachable(libraryText(cause))
	}
	return s.badAnswer(badAnswer + " (" + libraryText(cause) + ")")
}

// withoutURLs unwraps each url.Error in err, as a URL may be signed, and reports whether there was one. If the library
// tried both with and without TLS, the result is the error of its first attempt.
func withoutURLs(err error) (found bool, cause error) {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		_, cause = withoutURLs(inner.Err)
		return true, cause
	}
	return false, err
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
		return problem.Errorf(ErrDenied, "registry %s refused image %s (%s): %s "+
			"(some registries also answer so for a repository that does not exist)", s.repo.RegistryStr(), s.ref, answer, sent).
			WithFix("check the name, or give credentials that may pull it with --docker-config or imagePullSecrets")
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= 499:
		return s.unreachable(answer)
	case code == transport.NameUnknownErrorCode:
		return s.missing()
	}
	return s.badAnswer("the answer " + answer)
}

func (s *session) missing() error {
	return problem.Errorf(ErrNotFound, "registry %s has no image %s", s.repo.RegistryStr(), s.ref).
		WithFix("check the name and the tag, or push it")
}

func (s *session) unreachable(cause string) error {
	return problem.Errorf(ErrUnreachable, "cannot ask registry %s for image %s: %s", s.repo.RegistryStr(), s.ref, oneLine(cause)).
		WithFix("check the name and the network, or try again later")
}

func (s *session) badAnswer(what string) error {
	return problem.Errorf(ErrUnusable, "image %s: %s gave %s", s.ref, s.repo.RegistryStr(), oneLine(what)).
		WithFix("check that it is a working registry")
}
