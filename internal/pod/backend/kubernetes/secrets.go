package kubernetes

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// ReadSecret is a [secrets.Reader] for the pods' namespace.
func (c *Cluster) ReadSecret(ctx context.Context, name string) (map[string][]byte, error) {
	secret, err := c.core.Secrets(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%w %s in namespace %s", secrets.ErrNotFound, name, c.Namespace)
	case err != nil:
		return nil, fmt.Errorf("read Secret %s: %w", name, err)
	}
	return secret.Data, nil
}

// Secret is a Secret that a role watches through the API. A mounted Secret would lag by a minute or more.
type Secret struct {
	cluster         *Cluster
	namespace, name string
	cache           cache.Indexer
}

// FollowSecret needs only the right to list and watch the Secret by its name.
func (c *Cluster) FollowSecret(ctx context.Context, namespace, name string) (s *Secret, err error) {
	s = &Secret{cluster: c, namespace: namespace, name: name}
	s.cache, err = c.start(ctx, watch{resource: "the Secret " + name, namespace: namespace, example: &corev1.Secret{},
		source: cache.NewListWatchFromClient(c.core.RESTClient(), "secrets", namespace, fields.OneTermEqualSelector("metadata.name", name))})
	return s, err
}

// Data returns the Secret's current data, from memory. It must not be changed.
func (s *Secret) Data() (map[string][]byte, error) {
	object, exists, _ := s.cache.GetByKey(s.namespace + "/" + s.name)
	if !exists {
		return nil, problem.Errorf(problem.Unknown, "there is no Secret %s in namespace %s", s.name, s.namespace).
			WithFix("create it, even if empty")
	}
	return object.(*corev1.Secret).Data, nil
}

// Fill adds values to the data, unless key has a value. It returns once [Secret.Data] has key, whichever role filled it.
func (s *Secret) Fill(ctx context.Context, key string, values map[string][]byte) error {
	if data, err := s.Data(); err != nil || len(data[key]) > 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	client := s.cluster.core.Secrets(s.namespace)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret, err := client.Get(ctx, s.name, metav1.GetOptions{})
		if err != nil || len(secret.Data[key]) > 0 {
			return err
		}
		secret.Data = merged(secret.Data, values)
		_, err = client.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
	if err == nil {
		err = await(ctx, func() bool {
			data, _ := s.Data()
			return len(data[key]) > 0
		})
	}
	if err == nil {
		return nil
	}
	return problem.Errorf(problem.Unknown, "cannot fill the Secret %s in namespace %s: %w", s.name, s.namespace, err).
		WithFix("grant the role of manifests/, or set its key %q yourself", key)
}

// copyEvery is about how often the kubelet refreshes a mounted Secret.
const copyEvery = 30 * time.Second

// KeepPullSecret copies the Docker config at path into the Secret of a name, until ctx ends.
func (c *Cluster) KeepPullSecret(ctx context.Context, name, path string, log *slog.Logger) {
	for ticks := time.Tick(copyEvery); ctx.Err() == nil; {
		config, err := os.ReadFile(path) //nolint:gosec // the operator names it
		if err == nil {
			secret := corev1apply.Secret(name, c.Namespace).WithType(corev1.SecretTypeDockerConfigJson).
				WithData(map[string][]byte{corev1.DockerConfigJsonKey: config})
			_, err = c.core.Secrets(c.Namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: "fnfleet", Force: true})
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("cannot copy the registries' credentials for pods to pull with", "secret", name, "error", err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
