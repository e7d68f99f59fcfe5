package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Request asks what a reference means.
type Request struct {
	Ref      Reference // qualified
	Platform string    // such as linux/amd64 or linux/arm/v7
	Scope    string    // names the credentials; requests share a pin only within one scope
	// Keychains may be nil. It is called only when a registry is asked, also in the background after the
	// request has ended. Each that has an entry is tried in turn, and then the Docker config.
	Keychains func(context.Context) ([]authn.Keychain, error)
}

// hash covers what requests must have in common to share a pin.
func (r Request) hash() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{r.Ref.Repository, r.Ref.Tag, r.Ref.Range, r.Ref.Digest, r.Platform, r.Scope}))
	return hex.EncodeToString(sum[:16])
}

// at returns the request for one tag of a range.
func (r Request) at(tag string) Request {
	r.Ref = Reference{Repository: r.Ref.Repository, Tag: tag}
	return r
}

// session reads one repository with one credential.
type session struct {
	ref    Reference
	repo   name.Repository
	wire   *wire
	sent   bool // whether the lookup has credentials
	puller *remote.Puller
}

// lookUp asks what req means; known, which may be nil, is what it meant. The pin is dated even on failure.
func (r *Registries) lookUp(ctx context.Context, req Request, known *pin) (*pin, error) {
	found := &pin{confirmed: time.Now()}
	return found, r.ask(ctx, req, func(s *session) (err error) {
		if req.Ref.Range != "" {
			found.Tag, err = s.tag(ctx)
		} else {
			found.Image, err = s.image(ctx, req.Platform, known)
		}
		return err
	})
}

// open logs in. Given a transport that has done so, the puller adds no retries, which take seconds.
func (s *session) open(ctx context.Context, auth authn.Authenticator) error {
	authorised, err := transport.NewWithContext(ctx, s.repo.Registry, auth, s.wire, []string{s.repo.Scope(transport.PullScope)})
	if err == nil {
		s.puller, err = remote.NewPuller(remote.WithTransport(authorised))
	}
	// Here a 404 says nothing of the image, and must not drop a pin.
	return s.explain(err, "a login that cannot be used", nil)
}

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

// maxTags bounds a list of tags, over all its pages.
const maxTags = 200_000

// tag returns the tag that a range means.
func (s *session) tag(ctx context.Context) (string, error) {
	constraint, err := semver.NewConstraint(s.ref.Range)
	if err != nil {
		return "", malformed(s.ref.String())
	}
	if s.ref.Tag != "" {
		_, err := s.puller.Head(ctx, s.repo.Tag(s.ref.Tag))
		if errors.Is(s.explain(err, badManifest, s.missing()), ErrUnusable) { // the library needs headers that some registries omit
			_, err = s.puller.Get(ctx, s.repo.Tag(s.ref.Tag))
		}
		if err = s.explain(err, badManifest, s.missing()); !errors.Is(err, ErrNotFound) {
			return s.ref.Tag, err
		}
	}
	tags, err := s.tags(ctx)
	if err != nil {
		return "", err
	}

	var newest []string
	for _, version := range newestFirst(tags) {
		if constraint.Check(version) {
			return version.Original(), nil
		}
		if len(newest) < 5 {
			newest = append(newest, version.Original())
		}
	}
	if len(newest) == 0 {
		return "", problem.Errorf(ErrNotFound, "image %s has no tag that is a version", s.ref).WithFix("name a tag, or push one such as v1.0.0")
	}
	return "", problem.Errorf(ErrNotFound, "no version matches image %s, whose newest are %s", s.ref, tame(strings.Join(newest, ", "))).
		WithFix("widen the range, or push a version in it")
}

// newestFirst returns the tags that are versions. Of equal ones, the most specific spelling comes first.
func newestFirst(tags []string) []*semver.Version {
	var versions []*semver.Version
	for _, tag := range tags {
		// Signatures and builds of single commits are no releases.
		if strings.HasPrefix(tag, "sha256-") || strings.Contains(tag, "-git-") {
			continue
		}
		if version, err := semver.NewVersion(tag); err == nil && IsTag(tag) {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b *semver.Version) int {
		return cmp.Or(b.Compare(a), strings.Count(b.Original(), ".")-strings.Count(a.Original(), "."), strings.Compare(b.Original(), a.Original()))
	})
	return versions
}

// tags pages by itself, as the library's List has no bound.
func (s *session) tags(ctx context.Context) ([]string, error) {
	const bad = "a list of tags that cannot be read, or whose next page is elsewhere"
	lister, err := s.puller.Lister(ctx, s.repo)
	if err != nil {
		return nil, s.explain(err, bad, s.missing())
	}
	var tags []string
	for size, address := 0, ""; lister.HasNext(); {
		page, err := lister.Next(ctx)
		if err != nil { // the repository itself is there
			return nil, s.explain(err, bad, s.garbled("a list of tags that breaks off"))
		}
		if page.Next != "" && page.Next == address {
			return nil, s.garbled("a list of tags whose next page is the same")
		}
		tags, size, address = append(tags, page.Tags...), size+len(strings.Join(page.Tags, "")), page.Next
		if len(tags) > maxTags || size > 4*maxDocument {
			return nil, problem.Errorf(ErrUnusable, "image %s has too many tags to search", s.ref).WithFix("name a tag")
		}
	}
	return tags, nil
}
