// Package artifact stores bundles, the gzipped tars of functions' code, by their content, and removes unused ones.
// It does not look inside a bundle, and its caller says which are still in use.
//
// A bundle goes to the first of these places that the fleet has, and its reference says which:
//
//	the registry that a Secret names   HOST/PATH/fnfleet-FLEET@sha256:HEX
//	the default registry               the same
//	a folder                           dir:sha256:HEX
//	Redis                              redis:sha256:HEX
//
// In a registry or a folder, a bundle is the one layer of an OCI artifact, and HEX is the digest of its
// manifest. Redis holds the bare bundle, and HEX is the bundle's digest.
//
// Users can write references, so a reference only selects one of the fleet's places. The host that is
// asked, and the credentials that it gets, always come from the configuration.
package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// MaxBundle is the size of the largest bundle, in bytes.
const MaxBundle = bundle.MaxSize

const (
	// cacheBytes counts against a worker's memory. A larger bundle is fetched for each pod.
	cacheBytes = 32 << 20
	// transferTimeout bounds the storing or fetching of one bundle.
	transferTimeout = 5 * time.Minute
)

// The reasons of this package's errors. A registry's other failures have those of package image.
const (
	ErrNotFound   problem.Reason = "artifact not found"
	ErrMalformed  problem.Reason = "not an artifact reference"
	ErrNotAllowed problem.Reason = "artifact outside the fleet's places"
	ErrTooLarge   problem.Reason = "no room for the artifact"
	ErrDamaged    problem.Reason = "artifact damaged"
)

// Config says where a fleet's bundles go.
type Config struct {
	Fleet       string
	Secrets     secrets.Reader        // may be nil
	SecretNames []string              // --artifact-secret: Secrets that name a registry, the preferred first
	Push        string                // --artifact-registry: the default registry, as HOST[/PATH]
	Pull        string                // --artifact-pull-registry: its address for reading; empty for Push
	Dir         string                // --artifact-dir
	Redis       redis.UniversalClient // may be nil
	Registries  *image.Registries     // may be nil if there are no SecretNames and no Push
}

// Store is one fleet's bundles. It is safe for concurrent use.
type Store struct {
	cfg      Config
	registry *registry // the default one, or nil
	cache    *cache
}

// place is a registry, a folder or Redis. Only put accepts an empty key.
type place interface {
	put(ctx context.Context, key string, bundle []byte) (reference, error)
	find(ctx context.Context, key string) (reference, error)
	// get returns a bundle after verifying it against the digest.
	get(ctx context.Context, digest v1.Hash) ([]byte, error)
	// measure returns the length of a bundle without fetching it.
	measure(ctx context.Context, digest v1.Hash) (int64, error)
}

// New checks cfg. It reads no Secret, makes no folder and asks no server.
func New(cfg Config) (*Store, error) {
	if cfg.Secrets == nil {
		cfg.SecretNames = nil
	}
	if cfg.Registries == nil && (cfg.Push != "" || len(cfg.SecretNames) > 0) {
		return nil, errors.New("an artifact store with a registry needs Config.Registries")
	}
	registry, err := defaultRegistry(cfg)
	if err != nil {
		return nil, err
	}
	return &Store{cfg: cfg, registry: registry, cache: newCache(cacheBytes)}, nil
}

// Put stores a bundle and returns its reference. A key, in hex, lets [Store.Find] find it; "" is none.
func (s *Store) Put(ctx context.Context, key string, bundle []byte) (ref string, err error) {
	if key != "" && !keyPattern.MatchString(key) {
		return "", badKey(key)
	}
	if len(bundle) > MaxBundle {
		return "", problem.Errorf(ErrTooLarge, "the function's code takes %s when compressed, and the limit is %s",
			size(len(bundle)), size(MaxBundle)).
			WithFix("leave files out, or run it as an image")
	}
	return s.inPreferred(ctx, func(ctx context.Context, p place) (reference, error) { return p.put(ctx, key, bundle) })
}

// Find returns the reference of the bundle that was last put with key, or [ErrNotFound]. It looks only
// where [Store.Put] goes now, so that a newly chosen place gets its own copy.
func (s *Store) Find(ctx context.Context, key string) (ref string, err error) {
	if !keyPattern.MatchString(key) {
		return "", badKey(key)
	}
	return s.inPreferred(ctx, func(ctx context.Context, p place) (reference, error) { return p.find(ctx, key) })
}

func (s *Store) inPreferred(ctx context.Context, do func(context.Context, place) (reference, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	p, err := s.preferred(ctx)
	if err != nil {
		return "", err
	}
	ref, err := do(ctx, p)
	if err != nil {
		return "", err
	}
	return ref.String(), nil
}

// Get returns a bundle. Callers share it, and must not change it.
func (s *Store) Get(ctx context.Context, ref string) ([]byte, error) {
	return s.cache.get(ctx, ref, func(ctx context.Context) ([]byte, error) {
		return askPlace(ctx, s, ref, place.get)
	})
}

// Size returns the length of a bundle without fetching it.
func (s *Store) Size(ctx context.Context, ref string) (int64, error) {
	if bundle, ok := s.cache.lookUp(ref); ok {
		return int64(len(bundle)), nil
	}
	return askPlace(ctx, s, ref, place.measure)
}

// askPlace asks the place that a reference selects.
func askPlace[T any](ctx context.Context, s *Store, ref string, ask func(place, context.Context, v1.Hash) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	parsed, err := parse(ref)
	if err != nil {
		return none, err
	}
	p, err := s.placeOf(ctx, parsed)
	if err != nil {
		return none, err
	}
	return ask(p, ctx, parsed.digest)
}

// Collect removes, from the folder and from Redis, the bundles that no reference in keep names and that
// were last put or found longer ago than olderThan. A registry is left to its own retention rules.
func (s *Store) Collect(ctx context.Context, keep []string, olderThan time.Duration) error {
	kept := map[reference]bool{}
	for _, text := range keep {
		if ref, err := parse(text); err == nil {
			kept[ref] = true
		}
	}
	var errs []error
	if s.cfg.Dir != "" {
		errs = append(errs, folder(s.cfg.Dir).collect(ctx, kept, olderThan))
	}
	if s.cfg.Redis != nil {
		errs = append(errs, s.redis().collect(ctx, kept, olderThan))
	}
	return errors.Join(errs...)
}

// keyPattern leaves room for a prefix in the 128 characters of a tag.
var keyPattern = regexp.MustCompile(`^[0-9a-f]{1,120}$`)

func badKey(key string) error {
	return fmt.Errorf("the artifact key %.130q is not 1 to 120 lower-case hex digits", key)
}

func keyNotFound(key string) error {
	return problem.Errorf(ErrNotFound, "no artifact has the key %s", key)
}

// lost reports whether err means that a bundle is missing or damaged, and not just unreachable for now.
func lost(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) }

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) } //nolint:gosec // a length

// Check says where new bundles go, as a registry's repository or a folder; for Redis both are empty. It tests a
// registry by uploading the two-byte config that every artifact has.
func (s *Store) Check(ctx context.Context) (repository, dir string, err error) {
	p, err := s.preferred(ctx)
	if err != nil {
		return "", "", err
	}
	switch p := p.(type) {
	case folder:
		return "", string(p), nil
	case *registry:
		return p.push.Repository, "", p.with(ctx, p.push, func(t *image.Transfer) error {
			return t.Explain(t.Pusher.Upload(ctx, t.Repository, static.NewLayer([]byte(emptyConfig), configType)), nil)
		})
	}
	return "", "", nil
}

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
	return nil, problem.Errorf(problem.Unknown, "the fleet has nowhere to store functions' code").
		WithFix("name a place with --artifact-registry or --artifact-dir")
}

// placeOf returns the place that ref names, if it is one of the fleet's.
func (s *Store) placeOf(ctx context.Context, ref reference) (place, error) {
	switch {
	case ref.place == inFolder && s.cfg.Dir == "":
		return nil, problem.Errorf(ErrNotAllowed, "artifact %s is in a folder, and this process has none", ref).
			WithFix("name it with --artifact-dir, or deploy the function again")
	case ref.place == inFolder:
		return folder(s.cfg.Dir), nil
	case ref.place == inRedis && s.cfg.Redis == nil:
		return nil, problem.Errorf(ErrNotAllowed, "artifact %s is in Redis, and this process has none", ref).
			WithFix("deploy the function again")
	case ref.place == inRedis:
		return s.redis(), nil
	}
	return s.registryOf(ctx, ref)
}

// registryOf returns the fleet's registry that ref names. A broken Secret is reported only if no other registry
// matches, so that it does not stop functions that are stored elsewhere.
func (s *Store) registryOf(ctx context.Context, ref reference) (place, error) {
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
	repositories := cmp.Or(strings.Join(own, ", "), "it has none")
	return nil, problem.Errorf(ErrNotAllowed, "artifact %s is outside this fleet's repositories (%s)", ref, repositories).
		WithFix("deploy the function again, or name its registry with --artifact-registry or --artifact-secret")
}
