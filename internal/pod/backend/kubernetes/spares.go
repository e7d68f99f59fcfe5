package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// A spare is a running pod whose function container has the agent's own image, where the agent only
// waits for SIGTERM. An image is all that Kubernetes lets one change in a running container, and doing
// so skips scheduling, the sandbox and the init container. The agent that listens afterwards is
// therefore in the new image.

const (
	// labelSpare holds a spare's shape, until it is claimed.
	labelSpare = backend.LabelPrefix + "spare"
	// annotationSpareContainer holds the id of the container that a claim replaced.
	annotationSpareContainer = backend.LabelPrefix + "spare-container"

	// swapTimeout is how long a claimed spare has to answer. A pull that takes longer goes on in an ordinary pod.
	swapTimeout = 10 * time.Second
	// spareRetry keeps a spare that is refused, or cannot start, from being made again at every tick.
	spareRetry = 15 * time.Second
)

var errNoSpare = errors.New("no spare")

// shape hashes all that goes into a pod and cannot change later.
func (b *Backend) shape(c *pool.Container) string {
	fixed := *c
	fixed.Image, fixed.User = "", fmt.Sprint(backend.UserOf(c.User))
	if b.ImageUser {
		fixed.User = "" // the runtime reads it from the image
	}
	encoded, _ := json.Marshal([]any{fixed, b.agentImage, b.PullSecrets}) // as in a pool's id
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

func isWaitingSpare(pod *corev1.Pod) bool {
	status := functionStatus(pod)
	return pod.Status.PodIP != "" && status.State.Running != nil && exitOf(pod) == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue // it is not on a node that was lost
		})
}

// KeepSpares implements [backend.SpareKeeper]. Spares suit functions that have no pod settings of their own.
func (b *Backend) KeepSpares(ctx context.Context, n int) error {
	b.sparesMu.Lock()
	defer b.sparesMu.Unlock()
	plain := &pool.Container{Image: b.agentImage}
	if err := b.info.Prepare(plain); err != nil {
		return err
	}
	shape := b.shape(plain)

	spares := b.cachedPods("")
	slices.SortFunc(spares, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	var err error
	for _, spare := range spares {
		failure := exitOf(spare)
		broken := failure != nil && time.Since(spare.CreationTimestamp.Time) > spareRetry
		if n > 0 && spare.Labels[labelSpare] == shape && !broken {
			n--
			continue
		}
		if broken {
			b.log.Warn("replacing a spare pod", "pod", spare.Name, "cause", failure)
		}
		// The precondition saves a spare that has been claimed since the cache saw it.
		failed := b.core.Pods(b.Namespace).Delete(ctx, spare.Name, *metav1.NewRVDeletionPrecondition(spare.ResourceVersion))
		if !apierrors.IsNotFound(failed) && !apierrors.IsConflict(failed) {
			err = errors.Join(err, failed)
		}
	}
	for ; n > 0 && err == nil && time.Since(b.spareRefused) > spareRetry; n-- {
		if err = b.createSpare(ctx, plain, shape); err != nil {
			b.spareRefused = time.Now()
		}
	}
	return err
}

func (b *Backend) createSpare(ctx context.Context, plain *pool.Container, shape string) error {
	template, err := b.template(ctx, plain)
	if err != nil {
		return err
	}
	pod := b.newPod(template, plain, rand.Text())
	// It keeps this name when it is claimed, so the name does not call it a spare.
	pod.GenerateName, pod.Labels[labelSpare] = "fnfleet-", shape
	pod.Spec.Containers[0].Args = []string{"--spare-while=" + agentInImage}
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways // or a pull that fails would end the pod, and say nothing
	if _, err := b.core.Pods(b.Namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create a spare pod: %w", err)
	}
	return nil
}

// swapSpare makes a spare into the pod, or returns errNoSpare.
func (b *Backend) swapSpare(ctx context.Context, p *pool.Pool, name string) (backend.Pod, error) {
	if !b.claimSpare(ctx, p, name) {
		return backend.Pod{}, errNoSpare
	}
	pod, err := b.awaitSwap(ctx, name)
	if err == nil || ctx.Err() != nil || problem.ReasonOf(err) == fnfleetv1.ReasonImagePullFailed {
		return pod, err
	}

	b.log.Info("a spare did not take the image; creating a pod", "pod", name, "cause", err)
	if err := b.Delete(ctx, name); err != nil {
		return pod, err
	}
	// The new pod gets the same label, and Get must not find this one in the cache.
	if err := await(ctx, func() bool { return len(b.cachedPods(name)) == 0 }); err != nil {
		return pod, err
	}
	return pod, errNoSpare
}

type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

// claimSpare takes a spare with one patch, which fails if another worker was first.
func (b *Backend) claimSpare(ctx context.Context, p *pool.Pool, name string) bool {
	shape := b.shape(p.Spec.Container)
	key := func(section, key string) string {
		return "/metadata/" + section + "/" + strings.ReplaceAll(key, "/", "~1")
	}
	for _, spare := range b.cachedPods("") {
		if spare.Labels[labelSpare] != shape || !isWaitingSpare(spare) {
			continue
		}
		i := slices.IndexFunc(spare.Spec.Containers, func(c corev1.Container) bool { return c.Name == functionContainer })
		steps := []patchStep{
			{"test", key("labels", labelSpare), shape},
			{"remove", key("labels", labelSpare), ""},
			{"replace", fmt.Sprintf("/spec/containers/%d/image", i), p.Spec.Image()},
			{"add", key("annotations", backend.LabelFunction), p.Spec.Function},
			{"add", key("annotations", annotationSpareContainer), functionStatus(spare).ContainerID},
		}
		for label, value := range labelsOf(p, name) {
			steps = append(steps, patchStep{"add", key("labels", label), value})
		}
		patch, _ := json.Marshal(steps) // strings always encode
		_, err := b.core.Pods(b.Namespace).Patch(ctx, spare.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		// Unless the server has said no, the patch may have been made, and no second pod may get the name.
		if _, refused := errors.AsType[*apierrors.StatusError](err); !refused || apierrors.IsTimeout(err) {
			return true
		}
	}
	return false
}

// awaitSwap waits until an agent listens. The pod's status would say so up to a second later.
func (b *Backend) awaitSwap(ctx context.Context, name string) (pod backend.Pod, err error) {
	ctx, cancel := context.WithTimeout(ctx, swapTimeout)
	defer cancel()
	dialer := net.Dialer{Timeout: time.Second}
	timedOut := await(ctx, func() bool {
		if pod, err = b.Get(ctx, name); err != nil || pod.Exit != nil {
			return true
		}
		conn, refused := dialer.DialContext(ctx, "tcp", pod.Address)
		if refused == nil {
			_ = conn.Close()
		}
		return refused == nil
	})
	if err == nil && pod.Exit != nil {
		err = pod.Exit
	}
	return pod, cmp.Or(timedOut, err)
}
