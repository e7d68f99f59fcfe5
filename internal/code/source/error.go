package source

import (
	"context"
	"errors"
	"io/fs"
	"net/url"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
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
