package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// byPod indexes pods by their label, and warnings by their pod's UID.
const byPod = "pod"

// BackendConfig describes a [Backend].
type BackendConfig struct {
	Fleet string
	// AgentImage is the image that pods copy the agent from.
	AgentImage string
	// Info is needed only to keep spares.
	Info *Info
	Log  *slog.Logger
}

// Backend implements [backend.Backend], [backend.SpareKeeper] and [backend.Relabeler].
type Backend struct {
	*Cluster
	fleet, agentImage string
	info              *Info
	log               *slog.Logger
	pods, warnings    cache.Indexer

	sparesMu     sync.Mutex
	spareRefused time.Time // guarded by sparesMu
}

// OpenBackend watches a fleet's pods.
func (c *Cluster) OpenBackend(ctx context.Context, cfg BackendConfig) (b *Backend, err error) {
	b = &Backend{Cluster: c, fleet: cfg.Fleet, agentImage: cfg.AgentImage, info: cfg.Info, log: cfg.Log}

	pods := c.coreWatch("pods", &corev1.Pod{}, labels.Set{backend.LabelFleet: b.fleet}.String(), "")
	pods.indexers = cache.Indexers{byPod: func(o any) ([]string, error) { return []string{o.(*corev1.Pod).Labels[backend.LabelPod]}, nil }}
	if b.pods, err = c.start(ctx, pods); err != nil {
		return nil, err
	}
	warnings := c.coreWatch("events", &corev1.Event{}, "", "type=Warning,involvedObject.kind=Pod")
	warnings.indexers = cache.Indexers{byPod: func(o any) ([]string, error) { return []string{string(o.(*corev1.Event).InvolvedObject.UID)}, nil }}
	if b.warnings, err = c.start(ctx, warnings); err != nil {
		return nil, err
	}
	return b, nil
}

// Create implements [backend.Backend].
func (b *Backend) Create(ctx context.Context, p *pool.Pool, name, secret string) (backend.Pod, error) {
	c := p.Spec.Container
	if pod, err := b.swapSpare(ctx, p, name); !errors.Is(err, errNoSpare) {
		return pod, err
	}
	template, err := b.template(ctx, c)
	if err != nil {
		return backend.Pod{}, err
	}
	pod := b.newPod(template, c, secret)
	pod.Name = name
	maps.Copy(pod.Labels, labelsOf(p, name))
	pod.Annotations[backend.LabelFunction] = p.Spec.Function

	created, err := b.core.Pods(b.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return backend.Pod{}, b.refusal(err)
	}
	return b.describe(created), nil
}

// Relabel implements [backend.Relabeler]. A spare never becomes a generic pod, so the object has the pod's name.
func (b *Backend) Relabel(ctx context.Context, p *pool.Pool, name string) error {
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // strings always encode
		"labels": labelsOf(p, name), "annotations": map[string]string{backend.LabelFunction: p.Spec.Function},
	}})
	_, err := b.core.Pods(b.Namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil // it has served its one call
	}
	return err
}

// labelsOf includes the function's name only if a label can hold it. An annotation always does.
func labelsOf(p *pool.Pool, name string) map[string]string {
	all := map[string]string{backend.LabelPod: name, backend.LabelPool: p.ID}
	if len(validation.IsValidLabelValue(p.Spec.Function)) == 0 {
		all[backend.LabelFunction] = p.Spec.Function
	}
	return all
}

// template asks the API server, as a cache could be older than the pool.
func (b *Backend) template(ctx context.Context, c *pool.Container) (*corev1.PodTemplateSpec, error) {
	for input := range c.Inputs {
		name, ok := strings.CutPrefix(input, kindTemplate+"/")
		if !ok {
			continue
		}
		template, err := b.core.PodTemplates(b.Namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case err == nil:
			return &template.Template, nil
		case !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("read PodTemplate %s: %w", name, err)
		case c.Settings.PodTemplate != "":
			return nil, problem.Errorf(problem.Unknown, "there is no PodTemplate %s in namespace %s", name, b.Namespace).
				WithSpecFix("create it, or correct spec.podTemplate")
		}
	}
	return &corev1.PodTemplateSpec{}, nil
}

// refusal explains why the API server did not take a pod.
func (b *Backend) refusal(err error) error {
	switch {
	case apierrors.IsForbidden(err) && messages.quota.MatchString(err.Error()):
		return problem.Errorf(fnfleetv1.ReasonQuotaExceeded, "%v", err).
			WithSpecFix("raise the quota of namespace %s, or change spec.resources", b.Namespace)
	case apierrors.IsInvalid(err):
		return problem.Errorf(problem.Unknown, "%v", err).
			WithSpecFix("correct its settings, or its PodTemplate").AsPermanent()
	case apierrors.IsForbidden(err):
		return problem.Errorf(problem.Unknown, "%w", err).WithFix("correct the function's settings, or what namespace %s allows", b.Namespace)
	}
	return fmt.Errorf("create a pod in namespace %s: %w", b.Namespace, err)
}

func (b *Backend) selectPod(name string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: labels.Set{backend.LabelFleet: b.fleet, backend.LabelPod: name}.String()}
}

// cachedPods returns the pods with a name, or with "" the spares, less those being deleted.
func (b *Backend) cachedPods(name string) []*corev1.Pod {
	objects, _ := b.pods.ByIndex(byPod, name) // the index exists
	return notDeleted(objects)
}

func notDeleted(objects []any) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, object := range objects {
		if pod := object.(*corev1.Pod); pod.DeletionTimestamp == nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// Get implements [backend.Backend].
func (b *Backend) Get(ctx context.Context, name string) (backend.Pod, error) {
	if cached := b.cachedPods(name); len(cached) > 0 {
		return b.describe(cached[0]), nil
	}
	// It may be newer than the cache.
	list, err := b.core.Pods(b.Namespace).List(ctx, b.selectPod(name))
	if err != nil {
		return backend.Pod{}, fmt.Errorf("get pod %s: %w", name, err)
	}
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			return b.describe(&pod), nil
		}
	}
	return backend.Gone(name), nil
}

// List implements [backend.Backend]. Spares are left out.
func (b *Backend) List(context.Context) ([]backend.Pod, error) {
	var pods []backend.Pod
	for _, pod := range notDeleted(b.pods.List()) {
		if pod.Labels[backend.LabelPod] != "" {
			pods = append(pods, b.describe(pod))
		}
	}
	return pods, nil
}

// Delete implements [backend.Backend]. It does not wait for the kubelet.
func (b *Backend) Delete(ctx context.Context, name string) error {
	if err := b.core.Pods(b.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, b.selectPod(name)); err != nil {
		return fmt.Errorf("delete pod %s: %w", name, err)
	}
	return nil
}
