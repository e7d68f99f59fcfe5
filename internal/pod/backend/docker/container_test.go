package docker

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func offline() *Backend {
	return &Backend{cfg: Config{Fleet: "one", Agent: []string{"/bin/fnfleet", "agent"}}, arch: "arm64", cpus: 4}
}

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, backendtest.SameErrors); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestPrepareRefuses(t *testing.T) {
	for field, settings := range map[string]string{
		"envFrom":                          "envFrom: [{secretRef: {name: a}}]",
		"mounts":                           "mounts: [{path: /a, secret: a}]",
		"podTemplate":                      "podTemplate: a",
		"securityContext.privileged":       "securityContext: {privileged: true}",
		"securityContext.capabilities.add": "securityContext: {capabilities: {add: [NET_RAW]}}",
		"podSecurityContext.sysctls":       "podSecurityContext: {sysctls: [{name: a, value: b}]}",

		"securityContext.allowPrivilegeEscalation":            "securityContext: {allowPrivilegeEscalation: true}",
		"securityContext.seccompProfile.localhostProfile":     "securityContext: {seccompProfile: {type: Localhost, localhostProfile: a}}",
		"podSecurityContext.appArmorProfile.localhostProfile": "podSecurityContext: {appArmorProfile: {type: Localhost, localhostProfile: a}}",
	} {
		wantError(t, offline().Prepare(&pool.Container{Settings: settingsOf(t, settings)}), "spec."+field+" needs --backend kubernetes")
	}
	wantError(t, offline().Prepare(&pool.Container{Env: []corev1.EnvVar{{Name: "KEY", ValueFrom: &corev1.EnvVarSource{}}}}), "spec.env[KEY].valueFrom")
}

func TestPrepareFoldsTemplateOverrides(t *testing.T) {
	c := &pool.Container{Settings: settingsOf(t, `
templateOverrides:
  securityContext: {runAsUser: 7}
  container: {env: [{name: FROM, value: override}], resources: {limits: {memory: 99Mi}}}`)}
	if err := offline().Prepare(c); err != nil {
		t.Fatal(err)
	}
	wantEqual(t, "the variables", c.Env, []corev1.EnvVar{{Name: "FROM", Value: "override"}})
	wantEqual(t, "the user", *c.Settings.PodSecurityContext.RunAsUser, int64(7))
	wantEqual(t, "the memory limit", c.Settings.Resources.Limits.Memory().String(), "99Mi")

	c = &pool.Container{Settings: settingsOf(t, "templateOverrides: {container: {envFrom: [{secretRef: {name: a}}]}}")}
	wantError(t, offline().Prepare(c), "spec.envFrom needs --backend kubernetes")
}

func TestPrepareIgnoresWhatConcernsACluster(t *testing.T) {
	c := &pool.Container{Settings: settingsOf(t, `
nodeSelector: {kubernetes.io/arch: amd64}
serviceAccountName: a
imagePullSecrets: [{name: a}]
resources: {limits: {example.com/gpu: 1}}
securityContext: {privileged: false, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`)}
	testkit.Check(t, offline().Prepare(c))
	wantEqual(t, "container", c, &pool.Container{Platform: "linux/arm64", Settings: c.Settings})
}

func TestUser(t *testing.T) {
	for _, c := range []struct{ image, settings, want string }{
		{"", "", "65532:65532"},
		{"root", "", "65532:65532"},
		{"1000:20", "", "1000:20"},
		{"1000:20", "podSecurityContext: {runAsUser: 1}", "1:20"},
		{"", "{podSecurityContext: {runAsUser: 1, runAsGroup: 2}, securityContext: {runAsUser: 0}}", "0:2"},
		{"", "{podSecurityContext: {runAsUser: 1, runAsGroup: 2}, securityContext: {runAsGroup: 0}}", "1:0"},
	} {
		p := poolOf(pool.Container{User: c.image, Settings: settingsOf(t, c.settings)})
		wantEqual(t, c.image+" "+c.settings, offline().containerOf(p, "pod", "", nil).Config.User, c.want)
	}
}

func TestResources(t *testing.T) {
	// Memory, memory with swap, reservation, nano-CPUs and shares.
	for settings, want := range map[string][5]int64{
		"{}": {1 << 30, 1 << 30, 64 << 20, 0, 10},
		"{limits: {memory: 32Mi, cpu: 500m}, requests: {cpu: 250m}}": {32 << 20, 32 << 20, 32 << 20, 5e8, 256},
		"{requests: {memory: 2Gi, cpu: 1000}, limits: {cpu: 1000}}":  {2 << 30, 2 << 30, 2 << 30, 4e9, 262144},
		"{requests: {memory: 1Mi}, limits: {cpu: 1m}}":               {1 << 30, 1 << 30, 6 << 20, 1e7, 2},
		"{requests: {memory: 0, cpu: 0}}":                            {1 << 30, 1 << 30, 0, 0, 2},
	} {
		r := resourcesOf(settingsOf(t, "resources: "+settings).Resources, 4)
		wantEqual(t, settings, [5]int64{r.Memory, r.MemorySwap, r.MemoryReservation, r.NanoCPUs, r.CPUShares}, want)
	}
}

func TestContainer(t *testing.T) {
	p := poolOf(pool.Container{Settings: settingsOf(t, `
runtimeClassName: runsc
podSecurityContext: {supplementalGroups: [7], fsGroup: 8}
podLabels: {team: a, fnfleet.dev/fleet: other, com.docker.compose.service: web}`)})
	got := offline().containerOf(p, "pod", "secret", map[string]string{"com.docker.compose.project": "shop", "version": "1"})

	wantEqual(t, "entrypoint", got.Config.Entrypoint, []string{backend.AgentPath, "agent", "--listen=:9446"})
	wantEqual(t, "runtime", got.HostConfig.Runtime, "runsc")
	wantEqual(t, "groups", got.HostConfig.GroupAdd, []string{"7", "8"})
	wantEqual(t, "labels", got.Config.Labels, map[string]string{
		backend.LabelFleet: "one", backend.LabelPod: "pod", backend.LabelPool: p.ID, backend.LabelFunction: "test", labelToken: "secret",
		"team": "a", "com.docker.compose.project": "",
	})
	if other := (&Backend{cfg: Config{Fleet: "two"}}); other.containerName("pod") == got.Name {
		t.Errorf("two fleets share the name %s", got.Name)
	}
}
