package image

import (
	"context"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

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
