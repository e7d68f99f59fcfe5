package kubernetes

import (
	"context"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

// copyEvery is about how often the kubelet refreshes a mounted Secret.
const copyEvery = 30 * time.Second

// KeepPullSecret copies the Docker config at path into the Secret of a name, until ctx ends.
func (c *Cluster) KeepPullSecret(ctx context.Context, name, path string, log *slog.Logger) {
	for ticks := time.Tick(copyEvery); ctx.Err() == nil; {
		config, err := os.ReadFile(path) //nolint:gosec // the operator names it
		if err == nil {
			secret := corev1apply.Secret(name, c.Namespace).WithType(corev1.SecretTypeDockerConfigJson).WithData(map[string][]byte{corev1.DockerConfigJsonKey: config})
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
