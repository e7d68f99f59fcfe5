package image

import (
	"context"
	"errors"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// ask runs question with each credential of req in turn, and then with the Docker config's or none.
func (r *Registries) ask(ctx context.Context, req Request, question func(*session) error) error {
	repo, err := r.repository(req.Ref)
	if err != nil {
		return err
	}
	auths, absent, err := requestAuths(ctx, req, repo)
	if err != nil {
		return err
	}

	var refusal error
	for i := 0; i <= len(auths); i++ {
		s := &session{ref: req.Ref, repo: repo, wire: r.wire, sent: len(auths) > 0}
		var auth authn.Authenticator
		var unread error
		if i < len(auths) {
			auth = auths[i]
		} else if auth, unread = r.configAuth(ctx, repo); unread != nil {
			auth = authn.Anonymous // a public image needs no credentials
		}
		s.sent = s.sent || auth != authn.Anonymous

		if err = s.open(ctx, auth); err == nil {
			err = question(s)
		}
		// Some registries hide what a caller may not see, so others may find what this one did not.
		missing := errors.Is(err, ErrNotFound)
		switch {
		case !missing && !errors.Is(err, ErrDenied):
			return err
		case unread != nil && !errors.Is(refusal, ErrNotFound):
			refusal = problem.Errorf(ErrDenied, "image %s may need the Docker config's credentials, which could not be read and were not sent: %s", req.Ref, tame(unread.Error())).
				WithFix("mend the file or helper of --docker-config, or use imagePullSecrets")
		case refusal == nil, missing && auth != authn.Anonymous:
			refusal = err
		}
	}
	if absent != "" && errors.Is(refusal, ErrDenied) {
		return problem.Errorf(ErrDenied, "there is no %s, and %v", absent, refusal)
	}
	return refusal
}

func (r *Registries) repository(ref Reference) (name.Repository, error) {
	host, path := locate(ref.Repository)
	if _, err := Parse(ref.String()); err != nil {
		return name.Repository{}, err
	}
	if wanders(path) || !isHost(host) || ref.Tag+ref.Range+ref.Digest == "" {
		return name.Repository{}, problem.Errorf(ErrMalformed, "%q names no image that a registry could hold", ref).WithFix("write REGISTRY/PATH:TAG")
	}
	registry, err := r.wire.registry(host)
	if err != nil {
		return name.Repository{}, malformed(ref.String())
	}
	return registry.Repo(path), nil
}

// requestAuths returns what the keychains of req hold for repo, and the first of them that is absent.
func requestAuths(ctx context.Context, req Request, repo name.Repository) (auths []authn.Authenticator, absent Absent, err error) {
	if req.Keychains == nil {
		return nil, "", nil
	}
	fail := func(err error) error {
		switch known, ok := errors.AsType[*problem.Error](err); {
		case !ok:
			return problem.Errorf(ErrUnreachable, "cannot get the credentials for image %s: %s", req.Ref, tame(err.Error())).
				WithFix("check its imagePullSecrets")
		case known.Reason == ErrNotFound: // it would pass for the image being gone, and drop the pin
			return problem.Errorf(ErrDenied, "%s", err.Error())
		}
		return err
	}
	keychains, err := req.Keychains(ctx)
	if err != nil {
		return nil, "", fail(err)
	}
	for _, keychain := range keychains {
		if missing, ok := keychain.(Absent); ok && absent == "" {
			absent = missing
		}
		auth, err := authn.Resolve(ctx, keychain, repo)
		if err != nil {
			return nil, "", fail(err)
		}
		if auth != authn.Anonymous {
			auths = append(auths, auth)
		}
	}
	return auths, absent, nil
}

// configAuth asks the Docker config. Its library cannot stop a helper that hangs, so one is left behind,
// in time to try without it.
func (r *Registries) configAuth(ctx context.Context, repo name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout/2)
	defer cancel()
	late := errors.New("its credential helper does not answer")
	select {
	case r.helpers <- struct{}{}:
	case <-ctx.Done():
		return nil, late
	}
	var auth authn.Authenticator
	done := make(chan error, 1)
	go func() {
		defer func() { <-r.helpers }()
		var err error
		auth, err = r.keychain.Resolve(repo)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			cause, _, _ := strings.Cut(err.Error(), ", out:") // a helper's output follows, and may hold anything
			return nil, errors.New(cause)
		}
		return auth, nil
	case <-ctx.Done():
		return nil, late
	}
}
