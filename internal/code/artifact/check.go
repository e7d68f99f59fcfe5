package artifact

import (
	"context"

	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/fnfleet/fnfleet/internal/code/image"
)

// Check says where new bundles go, as a registry's repository or a folder; for Redis both are empty. A registry must
// take the two bytes that are the config of every bundle.
func (s *Store) Check(ctx context.Context) (repository, dir string, err error) {
	switch p, err := s.preferred(ctx); p := p.(type) {
	case folder:
		return "", string(p), err
	case *registry:
		if err != nil {
			return "", "", err
		}
		return p.push.Repository, "", p.with(ctx, p.push, func(t *image.Transfer) error {
			return t.Explain(t.Pusher.Upload(ctx, t.Repository, static.NewLayer([]byte(emptyConfig), configType)), nil)
		})
	default:
		return "", "", err
	}
}
