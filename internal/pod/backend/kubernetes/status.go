package kubernetes

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

func (b *Backend) describe(pod *corev1.Pod) backend.Pod {
	warnings := b.warningsOf(pod)
	described := backend.Pod{
		Name:     pod.Labels[backend.LabelPod],
		Function: pod.Annotations[backend.LabelFunction],
		Pool:     pod.Labels[backend.LabelPool],
		Exit:     cmp.Or(exitOf(pod), failedStart(pod, warnings)),
		Stall:    cmp.Or(unschedulable(pod), setupStall(pod, warnings)),
	}
	// The kubelet reports the installer's end before it starts the agent.
	if installed := statusOf(pod.Status.InitContainerStatuses, agentName).State.Terminated; installed != nil && pod.Status.PodIP != "" {
		described.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(backend.AgentPort))
		described.TLS = strings.Contains(installed.Message, agent.SpeaksTLS)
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
	// A pod that was a spare restarts its container, and ending the spare's was no fault.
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
		if fault := cannotStart(containerOf(pod, status.Name), status.State.Waiting); fault != nil {
			return fault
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
	return problem.Errorf(problem.Unknown, "its container %s exited with code %d: %s", container, ended.ExitCode, cmp.Or(oneLine(ended.Message), ended.Reason))
}

// cannotStart does not wait for the kubelet to try again: that takes it ten seconds and more, and a new pod less.
func cannotStart(container corev1.Container, waiting *corev1.ContainerStateWaiting) *problem.Error {
	if waiting == nil {
		return nil
	}
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable", "SignatureValidationFailed":
		switch container.Name {
		case functionContainer:
			return backend.PullFault(container.Image, oneLine(waiting.Message), "spec.imagePullSecrets or --image-pull-secret")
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
