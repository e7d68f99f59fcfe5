package kubernetes

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/testkit"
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
		if (got == nil) != (tc.words == "") || got != nil && (got.Reason.Public() != tc.reason || got.Permanent || !strings.Contains(got.Error(), tc.words)) {
			t.Errorf("%s: got %#v, want a passing failure with %q and %q", name, got, tc.reason, tc.words)
		}
	}
}

func noWarnings() cache.Indexer {
	return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{byPod: func(any) ([]string, error) { return []string{""}, nil }})
}

func TestAPodHasAnAddressOnceItsAgentIsInstalled(t *testing.T) {
	for state, want := range map[string]backend.Pod{
		"running: {}":    {},
		"terminated: {}": {Address: "192.0.2.1:9446"},
	} {
		pod := from[corev1.Pod](t, "status: {podIP: 192.0.2.1, initContainerStatuses: [{name: fnfleet-agent, state: {"+state+"}}]}")
		if got := (&Backend{warnings: noWarnings()}).describe(&pod); got != want {
			t.Errorf("%s: got %+v, want %+v", state, got, want)
		}
	}
}

func TestARefusalForAQuotaHasItsOwnReason(t *testing.T) {
	for cause, want := range map[string]problem.Reason{
		"exceeded quota: small, requested: pods=1":         fnfleetv1.ReasonQuotaExceeded,
		"failed quota: small: must specify limits.cpu":     fnfleetv1.ReasonQuotaExceeded,
		`violates PodSecurity "restricted:latest": a rule`: problem.Unknown,
	} {
		refused := apierrors.NewForbidden(corev1.Resource("pods"), "fn", errors.New(cause))
		got := problem.From((&Backend{Cluster: &Cluster{}}).refusal(refused))
		if got.Reason != want || got.FixInSpec != (want != problem.Unknown) || !strings.Contains(got.Error(), cause) {
			t.Errorf("%s: got %#v, want the reason %s", cause, got, want)
		}
	}
}

func TestAWarningTellsOfAFailedStartAheadOfTheStatus(t *testing.T) {
	const (
		swapped = "metadata: {annotations: {fnfleet.dev/spare-container: old}}\nstatus: {containerStatuses: [{name: function, containerID: old}]}"
		started = "status: {containerStatuses: [{name: function, containerID: new}]}"
		pull    = `Failed to pull image "fn": manifest unknown`
		secret  = `Error: secret "a" not found`
	)
	for name, tc := range map[string]struct{ pod, message, words string }{
		"a pull":                     {"", pull, "cannot pull image fn: manifest unknown; push it again"},
		"a secret":                   {"", secret, `cannot start: secret "a" not found`},
		"the word that follows":      {"", "Error: ErrImagePull", ""},
		"a pull in a swap":           {swapped, pull, "manifest unknown"},
		"a spare's own earlier pull": {swapped, `Failed to pull image "agent": timeout`, ""},
		"a spare's earlier secret":   {swapped, secret, ""},
		"a pod that got over it":     {started, pull, ""},
	} {
		pod := from[corev1.Pod](t, tc.pod)
		pod.Spec.Containers = []corev1.Container{{Name: functionContainer, Image: "fn"}}
		b := &Backend{warnings: noWarnings()}
		testkit.Check(t, b.warnings.Add(&corev1.Event{Reason: "Failed", Message: tc.message, InvolvedObject: corev1.ObjectReference{FieldPath: "spec.containers{function}"}}))
		if got := b.describe(&pod).Exit; (got == nil) != (tc.words == "") || got != nil && !strings.Contains(got.Error(), tc.words) {
			t.Errorf("%s: got %v, want %q", name, got, tc.words)
		}
	}
}
