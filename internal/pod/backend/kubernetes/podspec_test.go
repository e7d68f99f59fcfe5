package kubernetes

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func from[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testkit.Check(t, yaml.UnmarshalStrict([]byte(text), &value))
	return value
}

func want[T any](t *testing.T, what string, got T, text string) {
	t.Helper()
	if diff := cmp.Diff(from[T](t, text), got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newContainer(t *testing.T, settings string) *pool.Container {
	t.Helper()
	return &pool.Container{Image: "fn@digest", Platform: "linux/arm64", Settings: from[v1alpha1.PodSettings](t, settings)}
}

func podFor(t *testing.T, template, settings string) *corev1.Pod {
	t.Helper()
	b := &Backend{Cluster: &Cluster{Config: Config{PullSecrets: []string{"fleet"}}}, fleet: "test", agentImage: "agent"}
	return b.newPod(new(from[corev1.PodTemplateSpec](t, template)), newContainer(t, settings), "token")
}

func TestSettingsGoOverTheTemplate(t *testing.T) {
	pod := podFor(t, `
metadata: {labels: {team: base, tier: base, fnfleet.dev/fleet: other}}
spec:
  nodeSelector: {zone: a, disk: ssd}
  imagePullSecrets: [{name: fleet}, {name: base}]
  containers:
    - {name: proxy, image: proxy}
    - name: function
      image: placeholder
      args: [--of-another-program]
      livenessProbe: {exec: {command: [missing]}}
      env: [{name: A, value: base}, {name: FNFLEET_AGENT_TOKEN, value: chosen}]
      volumeMounts: [{name: base, mountPath: /etc/x/}]`,
		`{podLabels: {team: own}, nodeSelector: {zone: b}, imagePullSecrets: [{name: own}], mounts: [{path: /etc/x, secret: s}]}`)

	function := pod.Spec.Containers[0]
	want(t, "labels", pod.Labels, "{team: own, tier: base, fnfleet.dev/fleet: test}")
	want(t, "nodes", pod.Spec.NodeSelector, "{zone: b, disk: ssd, kubernetes.io/os: linux, kubernetes.io/arch: arm64}")
	want(t, "pull secrets", pod.Spec.ImagePullSecrets, "[{name: own}, {name: fleet}, {name: base}]")
	want(t, "env", function.Env, "[{name: A, value: base}, {name: FNFLEET_AGENT_TOKEN, value: token}]")
	want(t, "mounts", function.VolumeMounts, "[{name: fnfleet-mount-0, mountPath: /etc/x, readOnly: true}, {name: fnfleet-agent, mountPath: /.fnfleet, readOnly: true}]")
	want(t, "the other containers", pod.Spec.Containers[1:], "[{name: proxy, image: proxy}]")
	if function.Image != "fn@digest" || function.Args != nil || function.LivenessProbe != nil {
		t.Errorf("the template has too much say in %+v", function)
	}
}

func TestADefaultGivesWayToWhatItWouldContradict(t *testing.T) {
	const locked = "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}"
	for settings, tc := range map[string]struct{ container, nonRoot string }{
		"": {"{runAsUser: 65532, runAsGroup: 65532, " + locked + "}", "true"},
		"podSecurityContext: {runAsUser: 7, runAsGroup: 8}":          {"{runAsUser: 7, runAsGroup: 8, " + locked + "}", "true"},
		"securityContext: {runAsUser: 0}":                            {"{runAsUser: 0, runAsGroup: 65532, " + locked + "}", "null"},
		"securityContext: {privileged: true}":                        {"{runAsUser: 65532, runAsGroup: 65532, privileged: true}", "true"},
		"securityContext: {capabilities: {add: [NET_BIND_SERVICE]}}": {"{runAsUser: 65532, runAsGroup: 65532, allowPrivilegeEscalation: false, capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}}", "true"},
	} {
		spec := podFor(t, "", settings).Spec
		want(t, settings, spec.Containers[0].SecurityContext, tc.container)
		want(t, settings+": runAsNonRoot", spec.SecurityContext.RunAsNonRoot, tc.nonRoot)
		if *spec.InitContainers[0].SecurityContext.RunAsUser == 0 {
			t.Errorf("%s: the init container runs as root", settings)
		}
	}
}

func TestTheUserCanBeLeftToTheImage(t *testing.T) {
	b := &Backend{Cluster: &Cluster{Config: Config{ImageUser: true}}}
	for template, users := range map[string]string{
		"": "[null, 65532]",
		"spec: {securityContext: {runAsNonRoot: true}}": "[null, 65532]",
		"spec: {securityContext: {runAsUser: 7}}":       "[7, 7]",
	} {
		spec := b.newPod(new(from[corev1.PodTemplateSpec](t, template)), newContainer(t, ""), "token").Spec
		want(t, "the users of "+template, []*int64{spec.Containers[0].SecurityContext.RunAsUser, spec.InitContainers[0].SecurityContext.RunAsUser}, users)
		if (spec.SecurityContext.RunAsNonRoot == nil) != (template == "") {
			t.Errorf("%q gave the pod %v", template, spec.SecurityContext)
		}
	}
	if b.shape(&pool.Container{User: "1234"}) != b.shape(&pool.Container{}) {
		t.Error("a spare does not suit an image with a user of its own")
	}
}

func TestOnlyANamedServiceAccountBringsItsToken(t *testing.T) {
	for settings, mounted := range map[string]string{
		"": "false", "serviceAccountName: own": "true", "{serviceAccountName: own, automountServiceAccountToken: false}": "false",
	} {
		want(t, settings, podFor(t, "", settings).Spec.AutomountServiceAccountToken, mounted)
	}
}

func TestInputs(t *testing.T) {
	s := &Info{Cluster: &Cluster{Config: Config{Namespace: "ns", Arch: "amd64", PodTemplate: "base"}}, caches: map[string]cache.Indexer{}}
	for _, kind := range []string{kindSecret, kindConfigMap, kindTemplate} {
		s.caches[kind] = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	}
	prepare := func(settings string) *pool.Container {
		c := newContainer(t, settings)
		testkit.Check(t, s.Prepare(c))
		return c
	}
	if c := prepare(""); len(c.Inputs) > 0 || c.Platform != "linux/amd64" {
		t.Errorf("with no template, got %+v", c)
	}

	testkit.Check(t, s.caches[kindSecret].Add(&metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "there", ResourceVersion: "5"}}))
	testkit.Check(t, s.caches[kindTemplate].Add(new(from[corev1.PodTemplate](t, `
metadata: {namespace: ns, name: base, resourceVersion: "9"}
template:
  spec:
    nodeSelector: {kubernetes.io/arch: arm64}
    initContainers: [{name: a, env: [{name: A, valueFrom: {configMapKeyRef: {name: keyed, key: k}}}]}]
    volumes: [{name: v, projected: {sources: [{secret: {name: projected}}]}}]`))))
	c := prepare("{envFrom: [{secretRef: {name: there}}], mounts: [{path: /a, configMap: mounted}], imagePullSecrets: [{name: pull}]}")
	want(t, "inputs", c.Inputs, `{PodTemplate/base: "9", Secret/there: "5", Secret/projected: "", ConfigMap/keyed: "", ConfigMap/mounted: ""}`)
	want(t, "platform", c.Platform, "linux/arm64")
	want(t, "with its own template", slices.Collect(maps.Keys(prepare("podTemplate: own").Inputs)), "[PodTemplate/own]")
}

func TestASpareSuitsOnlyPodsLikeIt(t *testing.T) {
	b := &Backend{Cluster: &Cluster{}, agentImage: "agent"}
	for name, tc := range map[string]struct {
		change func(*pool.Container)
		suits  bool
	}{
		"another image":      {func(c *pool.Container) { c.Image = "other" }, true},
		"an image for root":  {func(c *pool.Container) { c.User = "root" }, true},
		"its own user":       {func(c *pool.Container) { c.User = "1000" }, false},
		"another platform":   {func(c *pool.Container) { c.Platform = "linux/amd64" }, false},
		"a setting":          {func(c *pool.Container) { c.Settings.ServiceAccountName = "own" }, false},
		"a newer template":   {func(c *pool.Container) { c.Inputs = map[string]string{"PodTemplate/base": "2"} }, false},
		"a secret variable":  {func(c *pool.Container) { c.Env = []corev1.EnvVar{{Name: "A"}} }, false},
		"no inputs, but set": {func(c *pool.Container) { c.Inputs = map[string]string{} }, true},
	} {
		c := newContainer(t, "")
		spare := b.shape(c)
		if tc.change(c); (b.shape(c) == spare) != tc.suits {
			t.Errorf("%s: want a spare to suit it: %t", name, tc.suits)
		}
	}
}

// runnerTemplate installs a server of its own, as the template of Porch's function runner does.
const runnerTemplate = `
spec:
  securityContext: {fsGroup: 1, runAsUser: 2}
  initContainers:
    - {name: copy, image: tools, volumeMounts: [{name: tools, mountPath: /to}], env: [{name: I, value: base}]}
    - {name: prepare, image: other}
  containers:
    - name: function
      command: [/tools/server]
      volumeMounts: [{name: tools, mountPath: /tools}]
      env: [{name: A, value: base}]
      envFrom: [{secretRef: {name: base}}]
      resources: {requests: {cpu: 30m, memory: 30Mi}, limits: {cpu: "1", memory: 300Mi}}
  volumes: [{name: tools, emptyDir: {}}]`

func TestTheAgentTakesThePlaceOfATemplatesServer(t *testing.T) {
	for template, images := range map[string]string{
		runnerTemplate: "[other, agent]",
		"spec: {initContainers: [{name: a, image: kept, volumeMounts: [{name: v, mountPath: /v}]}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}": "[kept, agent]",
	} {
		var got []string
		for _, c := range podFor(t, template, "").Spec.InitContainers {
			got = append(got, c.Image)
		}
		want(t, "init containers", got, images)
	}
}

func TestOverridesReplacePartsOfTheTemplate(t *testing.T) {
	spec := podFor(t, runnerTemplate, `templateOverrides: {securityContext: {runAsUser: 7},
  container: {env: [{name: B, value: own}], resources: {limits: {memory: 500Mi}}},
  initContainer: {env: [], resources: {requests: {cpu: 5m}}}}`).Spec
	function, installer := spec.Containers[0], spec.InitContainers[1]
	want(t, "env", function.Env, "[{name: B, value: own}, {name: FNFLEET_AGENT_TOKEN, value: token}]")
	want(t, "envFrom", function.EnvFrom, "[{secretRef: {name: base}}]")
	want(t, "resources", function.Resources, "{requests: {cpu: 30m, memory: 30Mi}, limits: {memory: 500Mi}}")
	want(t, "the user and group", []*int64{spec.SecurityContext.RunAsUser, spec.SecurityContext.FSGroup}, "[7, null]")
	want(t, "the installer's env", installer.Env, "[]")
	want(t, "the installer's CPU", installer.Resources.Requests.Cpu().String(), "5m")
}
