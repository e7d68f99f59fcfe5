package kubernetes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

func TestExit(t *testing.T) {
	const swapped = "metadata: {annotations: {fnfleet.dev/spare-container: old}}\n"
	function := func(status string) string { return "status: {containerStatuses: [{name: function, " + status + "}]}" }
	for name, tc := range map[string]struct{ pod, reason, words string }{
		"running":           {function("state: {running: {}}"), "", ""},
		"being made":        {function("state: {waiting: {reason: PodInitializing}}"), "", ""},
		"in a swap":         {swapped + function("state: {terminated: {containerID: old}}"), "", ""},
		"after a swap":      {swapped + function("state: {running: {}}, lastState: {terminated: {containerID: old}}"), "", ""},
		"restarted since":   {swapped + function("state: {running: {}}, lastState: {terminated: {containerID: new, reason: OOMKilled}}"), fnfleetv1.ReasonOutOfMemory, "memory"},
		"a swap's bad pull": {swapped + function("state: {waiting: {reason: ErrImagePull, message: nope}}, lastState: {terminated: {containerID: old}}"), fnfleetv1.ReasonImagePullFailed, "image fn: nope"},
		"crashed":           {function(`state: {terminated: {exitCode: 2, message: "two\nlines"}}`), "", "code 2: two lines"},
		"evicted":           {"status: {phase: Failed, reason: Evicted, message: no disk}", "", "(Evicted): no disk"},
		"no agent image":    {"status: {initContainerStatuses: [{name: fnfleet-agent, state: {waiting: {reason: ImagePullBackOff, message: not found}}}]}", fnfleetv1.ReasonImagePullFailed, "--agent-image"},
		"a failed install":  {"status: {initContainerStatuses: [{name: fnfleet-agent, state: {terminated: {exitCode: 128, reason: StartError}}}]}", "", "fnfleet-agent exited with code 128: StartError"},
	} {
		pod := from[corev1.Pod](t, tc.pod)
		pod.Spec.Containers, pod.Spec.InitContainers = []corev1.Container{{Name: functionContainer, Image: "fn"}}, []corev1.Container{{Name: agentName}}
		got := exitOf(&pod)
		if (got == nil) != (tc.words == "") || got != nil && (got.Reason != tc.reason || got.Permanent || !strings.Contains(got.Message, tc.words)) {
			t.Errorf("%s: got %#v, want a passing fault with %q and %q", name, got, tc.reason, tc.words)
		}
	}
}
