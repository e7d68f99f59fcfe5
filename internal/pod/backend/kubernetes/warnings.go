package kubernetes

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// stallAfter lets the kubelet get over a hiccup before its warning counts.
const stallAfter = 3 * time.Second

// warningsOf returns the warning events of a pod whose function has not started.
func (b *Backend) warningsOf(pod *corev1.Pod) []*corev1.Event {
	if id := functionStatus(pod).ContainerID; id != "" && id != pod.Annotations[annotationSpareContainer] {
		return nil
	}
	objects, _ := b.warnings.ByIndex(byPod, string(pod.UID)) // the index exists
	events := make([]*corev1.Event, len(objects))
	for i, object := range objects {
		events[i] = object.(*corev1.Event)
	}
	return events
}

// failedStart finds a container that the kubelet could not start. An event says so at once, and the pod's
// status often only when the kubelet tries again, ten seconds later.
func failedStart(pod *corev1.Pod, warnings []*corev1.Event) *problem.Error {
	_, wasSpare := pod.Annotations[annotationSpareContainer]
	for _, event := range warnings {
		_, name, _ := strings.Cut(strings.TrimSuffix(event.InvolvedObject.FieldPath, "}"), "{")
		container := containerOf(pod, name)
		if event.Reason != "Failed" || container.Name == "" {
			continue
		}
		if cause, ok := strings.CutPrefix(event.Message, `Failed to pull image "`+container.Image+`": `); ok && (!wasSpare || name == functionContainer) {
			return cannotStart(container, &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: cause})
		}
		// A single word only repeats another event's kind of failure. A spare has got over its early ones.
		if cause, ok := strings.CutPrefix(event.Message, "Error: "); ok && strings.Contains(cause, " ") && !wasSpare {
			return cannotStart(container, &corev1.ContainerStateWaiting{Reason: "CreateContainerError", Message: cause})
		}
	}
	return nil
}

// setupStall finds what keeps the kubelet from making a pod's volumes and sandbox, which only events tell.
func setupStall(pod *corev1.Pod, warnings []*corev1.Event) *problem.Error {
	hasSandbox := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReadyToStartContainers && c.Status == corev1.ConditionTrue
	})
	if hasSandbox || pod.Status.PodIP != "" || time.Since(pod.CreationTimestamp.Time) < stallAfter {
		return nil
	}
	for _, event := range warnings {
		switch event.Reason {
		case "FailedMount", "FailedAttachVolume":
			return problem.Errorf(problem.Unknown, "%s", oneLine(event.Message)).WithFix("%s", fixSettings)
		case "FailedCreatePodSandBox":
			return problem.Errorf(problem.Unknown, "%s", oneLine(event.Message)).WithFix("check node %s", pod.Spec.NodeName)
		}
	}
	return nil
}
