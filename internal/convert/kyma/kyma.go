// Package kyma converts the Function of Kyma's serverless module into ours. It reads only files, and does not watch a
// cluster. No later code knows that a function came from Kyma.
package kyma

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// Formats lets definition files hold Kyma's Functions, and the objects that send calls to them.
func Formats() definition.Formats {
	rule := definition.NewUnsupported(func(spec definition.Opaque) string {
		return "the function is at /fn/" + cmp.Or(spec.Text("service", "name"), "NAME") +
			" on the dispatchers, so route to that, and check access on the way"
	})
	subscription := definition.NewUnsupported(func(definition.Opaque) string {
		return "have the events sent to /fn/NAME on the dispatchers"
	})
	return definition.Formats{
		{APIVersion: "serverless.kyma-project.io/v1alpha2", Kind: "Function"}:   func() definition.Foreign { return new(function) },
		{APIVersion: "gateway.kyma-project.io/v1beta1", Kind: "APIRule"}:        rule,
		{APIVersion: "gateway.kyma-project.io/v2alpha1", Kind: "APIRule"}:       rule,
		{APIVersion: "gateway.kyma-project.io/v2", Kind: "APIRule"}:             rule,
		{APIVersion: "eventing.kyma-project.io/v1alpha2", Kind: "Subscription"}: subscription,
	}
}

type function struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec `json:"spec"`
}

type spec struct {
	Runtime              string `json:"runtime"`
	RuntimeImageOverride string `json:"runtimeImageOverride"`
	Source               struct {
		Inline        *inline        `json:"inline"`
		GitRepository *gitRepository `json:"gitRepository"`
	} `json:"source"`

	Env          []corev1.EnvVar `json:"env"`
	SecretMounts []struct {
		SecretName string `json:"secretName"`
		MountPath  string `json:"mountPath"`
	} `json:"secretMounts"`
	ResourceConfiguration struct {
		Function sizing `json:"function"`
		Build    sizing `json:"build"`
	} `json:"resourceConfiguration"`

	Replicas    *int32 `json:"replicas"`
	ScaleConfig *struct {
		MinReplicas *int32 `json:"minReplicas"`
		MaxReplicas *int32 `json:"maxReplicas"`
	} `json:"scaleConfig"`

	PodSecurityContext       *corev1.PodSecurityContext `json:"podSecurityContext"`
	ContainerSecurityContext *corev1.SecurityContext    `json:"containerSecurityContext"`

	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Template    struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"template"`
}

type inline struct {
	Source       string `json:"source"`
	Dependencies string `json:"dependencies"`
}

type gitRepository struct {
	URL       string `json:"url"`
	BaseDir   string `json:"baseDir"`
	Reference string `json:"reference"`
	Auth      *struct {
		Type       string `json:"type"`
		SecretName string `json:"secretName"`
	} `json:"auth"`
}

type sizing struct {
	Profile   string                       `json:"profile"`
	Resources *corev1.ResourceRequirements `json:"resources"`
}

// What Kyma gives a function that does not say.
const (
	defaultTimeout = 180 * time.Second
	loadTimeout    = 150 * time.Second
	// burst is high because Kyma puts no limit on a pod's calls.
	burst = 100
	// joinLists has the Python runtime send a returned list of strings as one text, as Kyma's does, and not as JSON.
	joinLists = "FUNC_JOIN_LISTS"
)

var (
	// eventRuntime matches the runtimes whose handler is main(event, context).
	eventRuntime = regexp.MustCompile(`^(nodejs(1[0-9]|2[0-4])|python3([89]|1[0-2]))$`)
	reserved     = []string{
		"FUNC_RUNTIME", "FUNC_HANDLER", "FUNC_PORT", "FUNC_HANDLER_SOURCE", "FUNC_HANDLER_DEPENDENCIES", "MOD_NAME", "NODE_PATH", "PYTHONPATH",
	}
)

// serverVariables are read by Kyma's servers, and not by our runtimes.
var serverVariables = []struct {
	names  []string
	advice string
}{
	{[]string{"FUNC_BODY_MB_LIMIT"}, "use REQ_MB_LIMIT for Node, or FUNC_MEMFILE_MAX in bytes for Python"},
	{[]string{"SERVER_NUMTHREADS", "CHERRYPY_NUMTHREADS"}, "set pods.concurrency and pods.burst after fnfleet convert"},
	{[]string{"SERVER_INTERNAL_LOGGER", "KYMA_INTERNAL_LOGGER_ENABLED"}, "see the calls with fnfleet jobs"},
}

// Convert implements [definition.Converter].
func (k *function) Convert(c *definition.Conversion) (*v1alpha1.Function, error) {
	f := c.NewFunction(&k.ObjectMeta)
	steps := []func(*definition.Conversion, *v1alpha1.FunctionSpec) error{k.runtime, k.source, k.env, k.resources, k.scale, k.pod}
	for _, step := range steps {
		if err := step(c, &f.Spec); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (k *function) runtime(c *definition.Conversion, s *v1alpha1.FunctionSpec) error {
	if !eventRuntime.MatchString(k.Spec.Runtime) {
		return c.Top.At("spec.runtime").Errorf("is %q; use one that calls main(event, context): nodejs20, nodejs22, nodejs24 or python312",
			k.Spec.Runtime)
	}
	s.Runtime, s.Image, s.LoadTimeout = v1alpha1.Runtime(k.Spec.Runtime), k.Spec.RuntimeImageOverride, &metav1.Duration{Duration: loadTimeout}
	s.SharedProcess = true // as in Kyma, where a handler may count on what its other calls keep in memory
	if override := c.Top.At("spec.runtimeImageOverride"); s.Image != "" {
		c.From("spec.image", override)
		override.Notef(
			"gives its interpreter and its files, but its own server does not run; list the packages that the handler needs as dependencies")
	}
	return nil
}

func (k *function) source(c *definition.Conversion, s *v1alpha1.FunctionSpec) (err error) {
	field, code, git := c.Top.At("spec.source"), k.Spec.Source.Inline, k.Spec.Source.GitRepository
	s.Source = new(v1alpha1.Source)
	switch {
	case (code == nil) == (git == nil):
		return field.Errorf("needs one source; set either inline or gitRepository")
	case git != nil:
		s.Source.Git, err = git.convert(c, field.At("gitRepository"))
		return err
	case strings.TrimSpace(code.Source) == "":
		return field.At("inline.source").Errorf("is empty; write the handler's code")
	}
	handler, dependencies := "handler.js", "package.json"
	if strings.HasPrefix(k.Spec.Runtime, string(v1alpha1.RuntimePython)) {
		handler, dependencies = "handler.py", "requirements.txt"
	}
	c.From("spec.source", field)
	s.Source.Inline = map[string]string{handler: code.Source}
	if strings.TrimSpace(code.Dependencies) != "" {
		s.Source.Inline[dependencies] = code.Dependencies
	}
	return nil
}

func (g *gitRepository) convert(c *definition.Conversion, field definition.Field) (*v1alpha1.GitSource, error) {
	c.From("spec.source.git", field)
	c.From("spec.source.git.ref", field.At("reference"))
	c.From("spec.source.git.secret", field.At("auth.secretName"))
	git := &v1alpha1.GitSource{URL: g.URL, Ref: strings.TrimSpace(g.Reference), BaseDir: strings.Trim(g.BaseDir, "/ ")}
	switch auth := g.Auth; {
	case auth == nil:
		return git, nil
	case auth.Type != "basic" && auth.Type != "key":
		return nil, field.At("auth.type").Errorf("is %q; use basic for a password or a token, or key for SSH", auth.Type)
	case auth.SecretName == "":
		return nil, field.At("auth.secretName").Errorf("is missing; name the Secret with the credentials")
	case auth.Type == "key":
		field.At("auth").Notef(
			"is not enough for SSH, as the fleet verifies the server's key; add what ssh-keyscan prints to the Secret, as known_hosts")
	}
	git.Secret = g.Auth.SecretName
	return git, nil
}

func (k *function) env(c *definition.Conversion, s *v1alpha1.FunctionSpec) error {
	env := definition.Variables{Given: map[string]string{
		"FUNC_NAME": k.Name, "FUNC_RUNTIME": k.Spec.Runtime, "SERVICE_NAMESPACE": cmp.Or(k.Namespace, metav1.NamespaceDefault),
	}}
	if err := env.Add(c.Top.At("spec.env"), k.Spec.Env); err != nil {
		return err
	}
	for _, name := range reserved {
		if v, field := env.Lookup(name); v != nil {
			return field.Errorf("sets %s, which Kyma reserves; remove it", name)
		}
	}
	for _, group := range serverVariables {
		for _, name := range group.names {
			if v, field := env.Lookup(name); v != nil {
				field.Notef("sets %s, which only Kyma's server acts on; %s", name, group.advice)
			}
		}
	}
	s.Env, s.Timeout = env.For(c, "spec.env"), &metav1.Duration{Duration: defaultTimeout}
	if v, _ := env.Lookup(joinLists); v == nil && strings.HasPrefix(k.Spec.Runtime, string(v1alpha1.RuntimePython)) {
		s.Env = append(s.Env, v1alpha1.EnvVar{Name: joinLists, Value: "true"})
	}

	switch v, field := env.Lookup("FUNC_TIMEOUT"); {
	case v == nil:
	case v.ValueFrom != nil:
		field.Notef("gives FUNC_TIMEOUT a value that only the pod knows, so the timeout is %s; write the seconds as its value", defaultTimeout)
	default:
		seconds, err := strconv.ParseFloat(strings.TrimSpace(v.Value), 64)
		if valid := seconds > 0 && seconds <= definition.MaxDuration.Seconds(); err != nil || !valid {
			return field.Errorf("sets FUNC_TIMEOUT to %q; write a number of seconds, such as 180, up to 30 days", v.Value)
		}
		c.From("spec.timeout", field)
		s.Timeout.Duration = time.Duration(seconds * float64(time.Second))
	}
	return nil
}

func (k *function) scale(c *definition.Conversion, s *v1alpha1.FunctionSpec) error {
	replicas := *cmp.Or(k.Spec.Replicas, new(int32(1)))
	s.Pods.Burst = burst
	if bounds := k.Spec.ScaleConfig; bounds != nil {
		c.From("spec.pods.min", c.Top.At("spec.scaleConfig.minReplicas"))
		c.From("spec.pods.max", c.Top.At("spec.scaleConfig.maxReplicas"))
		s.Pods.Min, s.Pods.Max = *cmp.Or(bounds.MinReplicas, &replicas), bounds.MaxReplicas
		if replicas != 1 && replicas != s.Pods.Min {
			c.Top.At("spec.replicas").Notef("gives way to scaleConfig, within which the backlog decides; raise minReplicas to keep more pods")
		}
		return nil
	}
	c.From("spec.pods.min", c.Top.At("spec.replicas"))
	if replicas == 0 {
		c.Top.At("spec.replicas").Notef("is 0, which keeps no pod warm, but a call starts one; delete the function to turn it off")
		return nil
	}
	s.Pods.Min, s.Pods.Max = replicas, &replicas
	return nil
}

func (k *function) pod(c *definition.Conversion, s *v1alpha1.FunctionSpec) error {
	c.Top.At("spec.template").NoteOthers(k.Spec.Template, "is not honoured, as in Kyma; move it up, directly under spec")
	c.From("spec.podLabels", c.Top.At("spec.labels"))
	c.From("spec.podAnnotations", c.Top.At("spec.annotations"))
	s.PodLabels, s.PodAnnotations = k.Spec.Labels, k.Spec.Annotations
	s.PodSecurityContext, s.SecurityContext = k.Spec.PodSecurityContext, k.Spec.ContainerSecurityContext
	for i, m := range k.Spec.SecretMounts {
		c.From(fmt.Sprintf("spec.mounts[%d]", i), c.Top.At("spec.secretMounts[%d]", i))
		if m.SecretName == "" {
			return c.Top.At("spec.secretMounts[%d]", i).Errorf("has no secretName; name the Secret")
		}
		s.Mounts = append(s.Mounts, v1alpha1.Mount{Path: m.MountPath, Secret: m.SecretName})
	}
	return nil
}

const defaultPreset = "L"

// presets are those of Kyma's chart.
var presets = map[string]struct{ cpu, memory, cpuLimit, memoryLimit string }{
	"XS": {"50m", "64Mi", "150m", "256Mi"},
	"S":  {"100m", "128Mi", "200m", "256Mi"},
	"M":  {"200m", "256Mi", "400m", "512Mi"},
	"L":  {"400m", "512Mi", "800m", "1Gi"},
	"XL": {"800m", "1Gi", "1600m", "2Gi"},
}

func (k *function) resources(c *definition.Conversion, s *v1alpha1.FunctionSpec) (err error) {
	field, build := c.Top.At("spec.resourceConfiguration"), k.Spec.ResourceConfiguration.Build
	if s.Resources, err = k.Spec.ResourceConfiguration.Function.convert(field.At("function")); err != nil {
		return err
	}
	if build.Profile != "" {
		field.At("build.profile").Notef("is not honoured; give the build's requests and limits as resources")
	}
	if build.Resources != nil {
		s.Build = new(v1alpha1.Build)
		s.Build.Resources, err = field.At("build.resources").Resources(*build.Resources)
	}
	return err
}

func (z sizing) convert(field definition.Field) (v1alpha1.Resources, error) {
	preset, known := presets[cmp.Or(z.Profile, defaultPreset)]
	switch {
	case z.Resources != nil && z.Profile != "":
		return v1alpha1.Resources{}, field.Errorf("has both profile and resources; remove one")
	case z.Resources != nil:
		return field.At("resources").Resources(*z.Resources)
	case !known:
		return v1alpha1.Resources{}, field.At("profile").Errorf("is %q; use XS, S, M, L or XL, or give resources", z.Profile)
	}
	return v1alpha1.Resources{Requests: amounts(preset.cpu, preset.memory), Limits: amounts(preset.cpuLimit, preset.memoryLimit)}, nil
}

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}
