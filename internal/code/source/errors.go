package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/transport"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The reasons of this package's errors.
const (
	errNotFound    problem.Reason = fnfleetv1.ReasonSourceNotFound
	errDenied      problem.Reason = fnfleetv1.ReasonSourceDenied
	errInvalid     problem.Reason = fnfleetv1.ReasonSourceInvalid
	errUnavailable problem.Reason = fnfleetv1.ReasonSourceUnavailable
)

const (
	fixSize    = "leave out what the function does not need"
	fixNetwork = "check the URL, and that the fleet can reach the server"
)

var errKeyRefused = errors.New("the server refused the key")

// errorTexts maps the text of each error that a library has no type or value for to a sentinel.
type errorTexts map[string]error

var (
	// The Git protocol has no error codes, so go-git passes on the server's words.
	gitErrorTexts = errorTexts{"not our ref": plumbing.ErrObjectNotFound}
	sshErrorTexts = errorTexts{"unable to authenticate": errKeyRefused}
)

// translate returns the sentinel for err's text, or else err.
func (texts errorTexts) translate(err error) error {
	for text, sentinel := range texts {
		if err != nil && strings.Contains(err.Error(), text) {
			return sentinel
		}
	}
	return err
}

// explain gives a reason to an error that has none. Code that talks to a server sets its own reasons, so an error
// without one comes from local files or from the content.
func explain(ctx context.Context, err error) error {
	_, explained := errors.AsType[*problem.Error](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case explained:
		return problem.From(err)
	case ctx.Err() != nil:
		return problem.Errorf(errUnavailable, "the source was not read in time").WithFix(fixSize)
	case errors.Is(err, fs.ErrNotExist):
		return problem.Errorf(errNotFound, "%w", err).WithFix("correct source.path")
	case errors.Is(err, fs.ErrPermission):
		return problem.Errorf(errDenied, "%w", err).WithFix("make it readable or leave it out")
	}
	return problem.Wrap(errInvalid, err)
}

// explain gives a reason and a fix to an error from a session with the Git server.
func (r *remote) explain(ctx context.Context, err error) error {
	if explained, ok := errors.AsType[*problem.Error](err); ok {
		return explained // without the wrapping of go-git, ssh or net/http
	}
	switch {
	case r.budget < 0 || errors.Is(err, bundle.ErrTooLarge):
		return tooLarge("fetching from %s takes over %d MiB, or %d MiB unpacked, with what is outside baseDir",
			r.shown, maxDownload>>20, bundle.MaxUnpacked>>20).
			WithFix("name a branch or tag in git.ref, or move the function to a smaller repository")
	case errors.Is(err, transport.ErrEmptyRemoteRepository), errors.Is(err, packp.ErrEmptyAdvRefs):
		return problem.Errorf(errNotFound, "%s has no commits", r.shown).WithFix("push the function to it")
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return problem.Errorf(errNotFound, "there is no repository %s, or it is hidden from these credentials", r.shown).
			WithFix("check git.url and git.secret")
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		return r.passwordRefused()
	}
	return unreachable(ctx, r.shown, err)
}

func (r *remote) passwordRefused() error {
	if r.git.Secret == "" {
		return problem.Errorf(errDenied, "%s needs credentials", r.shown).
			WithFix("put username and password in a Secret, and name it in git.secret")
	}
	if password := r.secretValue("password"); password != strings.TrimSpace(password) {
		return problem.Errorf(errDenied, "%s refused the password in the Secret %s, which starts or ends with a space", r.shown, r.git.Secret).
			WithFix("remove that, or correct the password")
	}
	return problem.Errorf(errDenied, "%s refused the username and password in the Secret %s", r.shown, r.git.Secret).
		WithFix("correct them, or let that user read the repository")
}

// unreachable is the error for a failed connection to a server.
func unreachable(ctx context.Context, shown string, err error) error {
	if ctx.Err() != nil {
		return problem.Errorf(errUnavailable, "%s did not answer in time", shown).WithFix(fixNetwork)
	}
	// A url.Error quotes the URL, whose query may be a credential.
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err
	}
	return problem.Errorf(errUnavailable, "cannot read %s: %.300v", shown, err).WithFix(fixNetwork)
}

func tooLarge(format string, args ...any) *problem.Error {
	return problem.Errorf(errInvalid, "%w: %s", bundle.ErrTooLarge, fmt.Sprintf(format, args...)).WithFix(fixSize)
}

func oversized(what string) error { return tooLarge("%s is over %d MiB", what, bundle.MaxSize>>20) }

// damaged is the error for an archive that the zip or tar reader refuses.
func damaged(err error) error {
	return problem.Errorf(errInvalid, "it is damaged or cut short (%w)", err).WithFix("make it again")
}

// redact returns a URL without its user, password and query, any of which may be a credential.
func redact(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}
