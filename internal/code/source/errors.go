package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/transport"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// explain gives a reason to an error that has none. Whatever talks to a server gives its own, so what is left
// is the fault of files or of content.
func explain(ctx context.Context, err error) error {
	var explained *problem.Error
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case errors.As(err, &explained):
		return explained
	case ctx.Err() != nil:
		return problem.Errorf(fnfleetv1.ReasonSourceUnavailable, "the source was not read in time").
			WithFix("leave out what the function does not need")
	case errors.Is(err, fs.ErrNotExist):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%v", err).WithFix("correct source.path")
	case errors.Is(err, fs.ErrPermission):
		return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%v", err).WithFix("make it readable or leave it out")
	}
	return problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%v", err)
}

// unreachable is the error for a server that could not be talked to.
func unreachable(ctx context.Context, shown string, err error) error {
	if ctx.Err() != nil {
		return problem.Errorf(fnfleetv1.ReasonSourceUnavailable, "%s did not answer in time", shown).
			WithFix("check the URL, and that the fleet can reach the server")
	}
	// Such an error quotes the URL, whose query may be a credential.
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err
	}
	return problem.Errorf(fnfleetv1.ReasonSourceUnavailable, "cannot read %s: %.300v", shown, err).
		WithFix("check the URL, and that the fleet can reach the server")
}

// show returns a URL without its user, password and query.
func show(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func (r *remote) explain(ctx context.Context, err error) error {
	var explained *problem.Error
	switch {
	case errors.As(err, &explained):
		return explained
	case r.room < 0 || errors.Is(err, bundle.ErrTooLarge):
		return problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%v: fetching from %s takes over %d MiB, or %d MiB unpacked, with what is outside baseDir", bundle.ErrTooLarge, r.shown, maxDownload>>20, bundle.MaxUnpacked>>20).
			WithFix("name a branch or tag in git.ref, or move the function to a smaller repository")
	case errors.Is(err, transport.ErrEmptyRemoteRepository), errors.Is(err, packp.ErrEmptyAdvRefs):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no commits", r.shown).WithFix("push the function to it")
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "there is no repository %s, or it is hidden from these credentials", r.shown).
			WithFix("check git.url and git.secret")
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		if r.git.Secret == "" {
			return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s needs credentials", r.shown).
				WithFix("put username and password in a Secret, and name it in git.secret")
		}
		if password := r.line("password"); password != strings.TrimSpace(password) {
			return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s refused the password in the Secret %s, which starts or ends with a space", r.shown, r.git.Secret).
				WithFix("remove that, or correct the password")
		}
		return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s refused the username and password in the Secret %s", r.shown, r.git.Secret).
			WithFix("correct them, or let that user read the repository")
	}
	return unreachable(ctx, r.shown, err)
}

func oversized(what string) error {
	return problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%v: %s is over %d MiB", bundle.ErrTooLarge, what, bundle.MaxSize>>20).
		WithFix("leave out what the function does not need")
}

// damaged is the error for an archive that its format's reader refuses.
func damaged(err error) error {
	return fmt.Errorf("it is damaged or cut short (%w); make it again", err)
}
