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

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// maxDocument bounds a manifest, a config and a page of tags.
const maxDocument = 8 << 20

// session reads one repository with one credential. It takes only the login from the registry library,
// whose client retries for seconds, reads without a useful bound, and cannot page through the tags of
// a private address over TLS.
type session struct {
	ref    Reference
	repo   name.Repository
	wire   *wire
	sent   bool // whether the lookup has credentials
	client *http.Client
}

func (s *session) open(ctx context.Context, auth authn.Authenticator) error {
	authorised, err := transport.NewWithContext(ctx, s.repo.Registry, auth, s.wire, []string{s.repo.Scope(transport.PullScope)})
	if err != nil {
		return s.explain(err)
	}
	s.client = &http.Client{Transport: authorised, CheckRedirect: checkRedirect}
	return nil
}

// url returns an address in the repository. The library's transport sets the scheme that it found to work.
func (s *session) url(path string) string {
	return "https://" + s.repo.RegistryStr() + "/v2/" + s.repo.RepositoryStr() + "/" + path
}

// fetch makes one request. What is not there gives ErrNotFound.
func (s *session) fetch(ctx context.Context, method, address, accept string) ([]byte, http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, nil, s.explain(err)
	}
	req.Header.Set("Accept", accept)
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, nil, s.explain(err)
	}
	defer func() { _ = resp.Body.Close() }()

	if resp.StatusCode == http.StatusNotFound {
		return nil, nil, s.missing()
	}
	if err := transport.CheckError(resp, http.StatusOK); err != nil {
		if _, ok := errors.AsType[*transport.Error](err); !ok { // the body could not be read
			err = &transport.Error{StatusCode: resp.StatusCode}
		}
		return nil, nil, s.explain(err)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocument+1))
	if err != nil {
		return nil, nil, s.unreachable(err.Error())
	}
	if len(body) > maxDocument {
		return nil, nil, s.garbled(fmt.Sprintf("a document of more than %d MiB", maxDocument>>20))
	}
	return body, resp.Header, nil
}

// explain gives a failed exchange its kind and its message.
func (s *session) explain(err error) error {
	host := s.repo.RegistryStr()
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return Errorf(ErrUnusable, "image %s: the certificate of registry %s is not trusted (%s); give its authority's certificate with --registry-ca",
			s.ref, host, tame(untrusted.Err.Error()))
	}
	if status, ok := errors.AsType[*transport.Error](err); ok {
		return s.explainStatus(status)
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
		return Errorf(ErrUnusable, "image %s: %s speaks plain HTTP; serve it with TLS, or allow that with --plain-http-registry %[2]s", s.ref, tame(plain.host))
	}
	// The library puts a token service's answer on a second line.
	text, _, _ := strings.Cut(cause.Error(), "\n")
	if _, network := errors.AsType[net.Error](cause); exchanged || network || errors.Is(cause, io.ErrUnexpectedEOF) || errors.Is(cause, context.Canceled) {
		return s.unreachable(text)
	}
	return s.garbled("a login that cannot be used (" + strings.TrimSuffix(text, ":") + ")")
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
			sent = "credentials were sent"
		}
		return Errorf(ErrDenied, "registry %s refused image %s (%s): %s, and some registries answer so for a repository that does not exist; check the name, or give credentials that may pull it with --docker-config or imagePullSecrets",
			s.repo.RegistryStr(), s.ref, answer, sent)
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= 499:
		return s.unreachable(answer)
	case code == transport.NameUnknownErrorCode:
		return s.missing()
	}
	// Even a 404: at the login it says nothing of the image, and must not drop a pin.
	return s.garbled("the answer " + answer)
}

func (s *session) missing() error {
	return Errorf(ErrNotFound, "registry %s has no image %s; check the name and the tag, or push it", s.repo.RegistryStr(), s.ref)
}

func (s *session) unreachable(cause string) error {
	cause = strings.ReplaceAll(cause, context.DeadlineExceeded.Error(), "no answer in time")
	return Errorf(ErrUnreachable, "cannot ask registry %s for image %s: %s; check the name and the network, or try again later", s.repo.RegistryStr(), s.ref, tame(cause))
}

func (s *session) garbled(what string) error {
	return Errorf(ErrUnusable, "image %s: %s gave %s; check that it is a working registry", s.ref, s.repo.RegistryStr(), tame(what))
}
