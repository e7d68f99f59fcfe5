package kubernetes

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// messages recognises the failures that Kubernetes tells apart only by their text.
var messages = struct{ quota, pullEvent, startEvent *regexp.Regexp }{
	// The API server's refusal of a pod that exceeds a quota, or does not state what a quota counts.
	quota: regexp.MustCompile(`(exceeded|failed) quota`),
	// The kubelet's event for a failed pull, with the image and the cause.
	pullEvent: regexp.MustCompile(`(?s)^Failed to pull image "([^"]*)": (.*)`),
	// Its event for a container that did not start, with the cause. A single word only repeats another event's reason.
	startEvent: regexp.MustCompile(`(?s)^Error: (.* .*)`),
}

func (b *Backend) describe(pod *corev1.Pod) backend.Pod {
	warnings := b.warningsOf(pod)
	described := backend.Pod{
		Name:     pod.Labels[backend.LabelPod],
		Function: pod.Annotations[backend.LabelFunction],
		Pool:     pod.Labels[backend.LabelPool],
		Exit:     cmp.Or(exitOf(pod), failedStart(pod, warnings)),
		Stall:    cmp.Or(unschedulable(pod), setupStall(pod, warnings)),
	}
	// Nothing listens until the agent is installed, and the kubelet reports that before it starts the agent.
	if statusOf(pod.Status.InitContainerStatuses, agentName).State.Terminated != nil && pod.Status.PodIP != "" {
		described.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(backend.AgentPort))
	}
	// A webhook may have put a container of its own first.
	for _, v := range containerOf(pod, functionContainer).Env {
		if v.Name == agent.TokenVariable {
			described.Secret = v.Value
		}
	}
	return described
}

func containerOf(pod *corev1.Pod, name string) corev1.Container {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if container.Name == name {
			return container
		}
	}
	return corev1.Container{}
}

func functionStatus(pod *corev1.Pod) corev1.ContainerStatus {
	return statusOf(pod.Status.ContainerStatuses, functionContainer)
}

func statusOf(statuses []corev1.ContainerStatus, name string) corev1.ContainerStatus {
	for _, status := range statuses {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func exitOf(pod *corev1.Pod) *problem.Error {
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return problem.Errorf(problem.Unknown, "its node ended it (%s): %s", pod.Status.Reason, oneLine(pod.Status.Message))
	}
	// A pod that was a spare restarts its container, and the end of the spare's own container is no failure.
	status := functionStatus(pod)
	for _, ended := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
		if spare, swapped := pod.Annotations[annotationSpareContainer]; ended != nil && (!swapped || ended.ContainerID != spare) {
			return terminated(functionContainer, ended)
		}
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return terminated(status.Name, ended)
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if failure := cannotStart(containerOf(pod, status.Name), status.State.Waiting); failure != nil {
			return failure
		}
	}
	if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return problem.Errorf(problem.Unknown, "its containers have ended")
	}
	return nil
}

func terminated(container string, ended *corev1.ContainerStateTerminated) *problem.Error {
	if ended.Reason == "OOMKilled" {
		return backend.OutOfMemory()
	}
	return problem.Errorf(problem.Unknown, "its container %s exited with code %d: %s",
		container, ended.ExitCode, cmp.Or(oneLine(ended.Message), ended.Reason))
}

// cannotStart counts the kubelet's first failure as final, since a new pod starts sooner than its retry, ten seconds later.
func cannotStart(container corev1.Container, waiting *corev1.ContainerStateWaiting) *problem.Error {
	if waiting == nil {
		return nil
	}
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable", "SignatureValidationFailed":
		switch container.Name {
		case functionContainer:
			credentials := backend.Credentials{Where: "spec.imagePullSecrets or --image-pull-secret", InSpec: true}
			return backend.PullFailure(container.Image, oneLine(waiting.Message), credentials)
		case agentName:
			return problem.Errorf(fnfleetv1.ReasonImagePullFailed, "cannot pull the agent's image %s: %s", container.Image, oneLine(waiting.Message)).
				WithFix("correct --agent-image, or give --image-pull-secret")
		}
		return problem.Errorf(fnfleetv1.ReasonImagePullFailed, "cannot pull image %s: %s", container.Image, oneLine(waiting.Message)).
			WithFix("correct the PodTemplate")
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		return problem.Errorf(problem.Unknown, "its container %s cannot start: %s", container.Name, oneLine(waiting.Message)).
			WithFix("%s", fixSettings)
	}
	return nil
}

const fixSettings = "create what is missing in the pods' namespace, or correct the function's settings"

func unschedulable(pod *corev1.Pod) *problem.Error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return problem.Errorf(fnfleetv1.ReasonUnschedulable, "no node can take it: %s", strings.TrimSuffix(oneLine(condition.Message), ".")).
				WithSpecFix("add room to the cluster, or change spec.resources or where the pod may run")
		}
	}
	return nil
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// stallAfter gives the kubelet time to recover from a brief failure before its warning counts.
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
		// A pod that was a spare has recovered from its earlier warnings, so only the pull of the function's image counts.
		pull := messages.pullEvent.FindStringSubmatch(event.Message)
		if pull != nil && pull[1] == container.Image && (!wasSpare || name == functionContainer) {
			return cannotStart(container, &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: pull[2]})
		}
		if start := messages.startEvent.FindStringSubmatch(event.Message); start != nil && !wasSpare {
			return cannotStart(container, &corev1.ContainerStateWaiting{Reason: "CreateContainerError", Message: start[1]})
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
