package artifact

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// preferred returns where new bundles go.
func (s *Store) preferred(ctx context.Context) (place, error) {
	for _, name := range s.cfg.SecretNames {
		if r, err := secretRegistry(ctx, s.cfg, name); !errors.Is(err, secrets.ErrNotFound) {
			return r, err
		}
	}
	switch {
	case s.registry != nil:
		return s.registry, nil
	case s.cfg.Dir != "":
		return folder(s.cfg.Dir), nil
	case s.cfg.Redis != nil:
		return s.redis(), nil
	}
	return nil, errors.New("the fleet has nowhere to store functions' code; name a place with --artifact-registry or --artifact-dir")
}

// holder returns the place that ref names, if it is one of the fleet's.
func (s *Store) holder(ctx context.Context, ref reference) (place, error) {
	switch {
	case ref.place == inFolder && s.cfg.Dir == "":
		return nil, problem.Errorf(ErrNotAllowed, "artifact %s is in a folder, and this process has none", ref).
			WithFix("name it with --artifact-dir, or deploy the function again")
	case ref.place == inFolder:
		return folder(s.cfg.Dir), nil
	case ref.place == inRedis && s.cfg.Redis == nil:
		return nil, problem.Errorf(ErrNotAllowed, "artifact %s is in Redis, and this process has none", ref).WithFix("deploy the function again")
	case ref.place == inRedis:
		return s.redis(), nil
	}
	return s.holdingRegistry(ctx, ref)
}

// holdingRegistry looks past a broken Secret, which must not stop the functions that are stored elsewhere.
func (s *Store) holdingRegistry(ctx context.Context, ref reference) (place, error) {
	var own []string
	var broken error
	holds := func(r *registry) bool {
		own = append(own, r.pull.Repository)
		return ref.place == r.pull.Repository || ref.place == r.push.Repository
	}
	for _, name := range s.cfg.SecretNames {
		switch r, err := secretRegistry(ctx, s.cfg, name); {
		case err == nil && holds(r):
			return r, nil
		case !errors.Is(err, secrets.ErrNotFound):
			broken = cmp.Or(broken, err)
		}
	}
	if s.registry != nil && holds(s.registry) {
		return s.registry, nil
	}
	if broken != nil {
		return nil, broken
	}
	return nil, problem.Errorf(ErrNotAllowed, "artifact %s is outside this fleet's repositories (%s)", ref, cmp.Or(strings.Join(own, ", "), "it has none")).
		WithFix("deploy the function again, or name its registry with --artifact-registry or --artifact-secret")
}
