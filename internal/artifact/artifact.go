// Package artifact stores bundles, the gzipped tars of functions' code, by their content.
package artifact

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/image"
	"github.com/fnfleet/fnfleet/internal/secrets"
)

// MaxBundle is the size of the largest bundle, in bytes.
const MaxBundle = 128 << 20

// Kinds of failure, for errors.Is.
var (
	ErrNotFound   = errors.New("artifact not found")
	ErrMalformed  = errors.New("not an artifact reference")
	ErrNotAllowed = errors.New("artifact outside the fleet's repositories")
	ErrTooLarge   = errors.New("no room for the artifact")
	ErrDamaged    = errors.New("artifact damaged")
)

// Config says where a fleet's bundles go.
type Config struct {
	Fleet       string
	Secrets     secrets.Reader // may be nil
	SecretNames []string       // --artifact-secret: Secrets that name a registry, the preferred first
	Push        string         // --artifact-registry: the default registry, as HOST[/PATH]
	Pull        string         // --artifact-pull-registry: its address for reading; empty for Push
	Dir         string         // --artifact-dir
	Redis       redis.UniversalClient
	Registries  *image.Registries
}

// Store is one fleet's bundles. It is safe for concurrent use.
type Store struct{}

// New checks cfg. It reads no Secret and asks no server.
func New(Config) (*Store, error) { return &Store{}, nil }

// Check fails with [ErrMalformed] unless ref has the form of a reference.
func Check(string) error { return errors.ErrUnsupported }

// Put stores a bundle and returns its reference. A key, in hex, lets [Store.Find] find it; "" is none.
func (*Store) Put(context.Context, string, []byte) (ref string, err error) {
	return "", errors.ErrUnsupported
}

// Find returns the reference of the bundle that was last put with key, or [ErrNotFound].
func (*Store) Find(context.Context, string) (ref string, err error) { return "", errors.ErrUnsupported }

// Get returns a bundle. Callers share it, and must not change it.
func (*Store) Get(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }

// Collect removes the bundles that are not in keep and were last put or found longer ago than olderThan.
func (*Store) Collect(_ context.Context, _ []string, _ time.Duration) error {
	return errors.ErrUnsupported
}
