package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The kinds of a container's inputs.
const (
	kindSecret    = "Secret"
	kindConfigMap = "ConfigMap"
	kindTemplate  = "PodTemplate"
)

// Info implements [backend.Info].
type Info struct {
	*Cluster
	caches map[string]cache.Indexer // by kind
}

// OpenInfo watches the objects that pods are made from.
func (c *Cluster) OpenInfo(ctx context.Context) (*Info, error) {
	s := &Info{Cluster: c, caches: map[string]cache.Indexer{}}
	for kind, w := range map[string]watch{
		kindSecret:    c.metadataWatch("secrets"),
		kindConfigMap: c.metadataWatch("configmaps"),
		kindTemplate:  c.coreWatch("podtemplates", &corev1.PodTemplate{}, "", ""),
	} {
		var err error
		if s.caches[kind], err = c.start(ctx, w); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Info) cached(kind, name string) metav1.Object {
	object, _, _ := s.caches[kind].GetByKey(s.Namespace + "/" + name) // it reads a map
	found, _ := object.(metav1.Object)
	return found
}

func (c *Cluster) templateName(settings *v1alpha1.PodSettings) string {
	return cmp.Or(settings.PodTemplate, c.PodTemplate)
}

// baseSpec returns the spec of the pods' template. It belongs to the cache, and must not be changed.
func (s *Info) baseSpec(settings *v1alpha1.PodSettings) *corev1.PodSpec {
	if template, ok := s.cached(kindTemplate, s.templateName(settings)).(*corev1.PodTemplate); ok {
		return &template.Template.Spec
	}
	return &corev1.PodSpec{}
}

// Prepare implements [backend.Info].
func (s *Info) Prepare(c *pool.Container) error {
	c.Inputs = map[string]string{}
	use := func(kind, name string) {
		c.Inputs[kind+"/"+name] = ""
		if object := s.cached(kind, name); object != nil {
			c.Inputs[kind+"/"+name] = object.GetResourceVersion()
		}
	}
	// The version is read ahead of the content, so a pool can be older than its template but never newer.
	if name := s.templateName(&c.Settings); c.Settings.PodTemplate != "" || s.cached(kindTemplate, name) != nil {
		use(kindTemplate, name)
	}
	base := s.baseSpec(&c.Settings)
	volumes, _ := volumesOf(c.Settings.Mounts)
	visitInputs(base, use)
	visitInputs(&corev1.PodSpec{Volumes: volumes, Containers: []corev1.Container{{Env: c.Env, EnvFrom: c.Settings.EnvFrom}}}, use)
	if o := c.Settings.TemplateOverrides; o != nil {
		visitInputs(&corev1.PodSpec{Containers: []corev1.Container{{Env: o.Container.Env, EnvFrom: o.Container.EnvFrom}}}, use)
	}
	c.Platform = "linux/" + cmp.Or(c.Settings.NodeSelector[corev1.LabelArchStable], base.NodeSelector[corev1.LabelArchStable], s.Arch)
	return nil
}

// visitInputs names each Secret and ConfigMap that a pod's processes can read.
func visitInputs(spec *corev1.PodSpec, visit func(kind, name string)) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				visit(kindSecret, from.SecretRef.Name)
			}
			if from.ConfigMapRef != nil {
				visit(kindConfigMap, from.ConfigMapRef.Name)
			}
		}
		for _, v := range container.Env {
			if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
				visit(kindSecret, v.ValueFrom.SecretKeyRef.Name)
			}
			if v.ValueFrom != nil && v.ValueFrom.ConfigMapKeyRef != nil {
				visit(kindConfigMap, v.ValueFrom.ConfigMapKeyRef.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		switch {
		case volume.Secret != nil:
			visit(kindSecret, volume.Secret.SecretName)
		case volume.ConfigMap != nil:
			visit(kindConfigMap, volume.ConfigMap.Name)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.Secret != nil {
					visit(kindSecret, source.Secret.Name)
				}
				if source.ConfigMap != nil {
					visit(kindConfigMap, source.ConfigMap.Name)
				}
			}
		}
	}
}

// Local implements [backend.Info]. It finds nothing, as an image on one node is of no use to a pod on another.
func (*Info) Local(context.Context, image.Reference) (image.Image, error) {
	return image.Image{}, image.ErrNotFound
}

// Keychains implements [backend.Info]. It finds the secrets that the kubelet will.
func (s *Info) Keychains(ctx context.Context, settings *v1alpha1.PodSettings) ([]authn.Keychain, error) {
	base := s.baseSpec(settings)
	names := s.pullSecrets(base, settings)
	if len(names) == 0 {
		name := cmp.Or(settings.ServiceAccountName, base.ServiceAccountName, "default")
		account, err := s.core.ServiceAccounts(s.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read service account %s: %w", name, err)
		}
		names = account.ImagePullSecrets
	}

	var keychains []authn.Keychain
	for _, ref := range names {
		secret, err := s.core.Secrets(s.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			// It is no error yet, as a public image needs no credentials.
			keychains = append(keychains, image.Absent(fmt.Sprintf("pull secret %s in namespace %s", ref.Name, s.Namespace)))
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("read pull secret %s: %w", ref.Name, err)
		}
		config, ok := secret.Data[corev1.DockerConfigJsonKey]
		if !ok {
			config = secret.Data[corev1.DockerConfigKey]
		}
		keychain, err := image.ParseDockerConfig(config)
		if err != nil {
			return nil, problem.Errorf(image.ErrUnusable, "pull secret %s holds no Docker config", ref.Name).
				WithFix("make it with kubectl create secret docker-registry")
		}
		keychains = append(keychains, keychain)
	}
	return keychains, nil
}

func (c *Cluster) pullSecrets(base *corev1.PodSpec, settings *v1alpha1.PodSettings) []corev1.LocalObjectReference {
	all := slices.Concat(settings.ImagePullSecrets, base.ImagePullSecrets)
	for _, name := range c.PullSecrets {
		all = append(all, corev1.LocalObjectReference{Name: name})
	}
	return overlay(nil, all, func(ref corev1.LocalObjectReference) string { return ref.Name })
}
