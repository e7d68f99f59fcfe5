package fission

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// Fission's executors.
const (
	poolManager = "poolmgr"
	newDeploy   = "newdeploy"
	container   = "container"
)

const strategyPath = "spec.InvokeStrategy.ExecutionStrategy"

// conversion is the state of converting one function. Its methods fill in spec.
type conversion struct {
	*definition.Conversion
	fn       *function
	executor string
	spec     *v1alpha1.FunctionSpec
	env      definition.Variables
}

// Convert implements [definition.Converter].
func (fn *function) Convert(given *definition.Conversion) (*v1alpha1.Function, error) {
	f := given.NewFunction(&fn.ObjectMeta)
	f.Annotations = annotationsOf(&fn.ObjectMeta)
	c := &conversion{Conversion: given, fn: fn, spec: &f.Spec, executor: cmp.Or(fn.Spec.InvokeStrategy.Execution.ExecutorType, poolManager)}

	var program func() error
	switch c.executor {
	case poolManager, newDeploy:
		program = c.environment
	case container:
		program = c.image
	default:
		return nil, c.Top.At(strategyPath+".ExecutorType").Errorf("is %q; use poolmgr, newdeploy or container", c.executor)
	}
	for _, step := range []func() error{c.features, program, c.resources, c.configuration, c.schedules} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	c.scale()
	return f, nil
}

// annotationsOf returns an object's annotations, without those by which Fission's command line finds its objects.
func annotationsOf(meta *metav1.ObjectMeta) map[string]string {
	annotations := definition.OwnAnnotations(meta)
	delete(annotations, "fission-name")
	delete(annotations, "fission-uid")
	return annotations
}

func seconds[T int32 | int64](n T) *metav1.Duration {
	const most = 1 << 32 // too large for any field, so validation refuses it, yet too small to overflow
	return &metav1.Duration{Duration: time.Duration(max(-most, min(int64(n), most))) * time.Second}
}

// features reports each use of a Fission service that the fleet lacks.
func (c *conversion) features() error {
	s := &c.fn.Spec
	if s.State != nil {
		return c.Top.At("spec.state").Errorf(
			"needs Fission's state service, which the fleet lacks; keep the state in a store of your own, and remove it")
	}
	if t := s.InvokeStrategy.Type; t != "" && t != "execution" {
		return c.Top.At("spec.InvokeStrategy.StrategyType").Errorf("is %q; use execution", t)
	}
	for _, feature := range []struct {
		value        *definition.Opaque
		name, advice string
	}{
		{s.Streaming, "streaming", "a response is sent once it is whole, so let it end within functionTimeout"},
		{s.Tool, "tool", "have an MCP server of your own call /fn/" + c.fn.Name},
		{s.Invocation, "invocation", `call with "Prefer: respond-async", then fetch the result and retry a failure yourself`},
		{s.Versioning, "versioning", "define a function for each version that must stay callable"},
	} {
		if feature.value != nil {
			c.Top.At("spec.%s", feature.name).Notef("is not honoured; %s", feature.advice)
		}
	}
	return nil
}

// image converts a function of the container executor.
func (c *conversion) image() error {
	const defaultGracePeriod int32 = 360
	field, pod := c.Top.At("spec.podspec"), &c.fn.Spec.PodSpec
	switch {
	case len(pod.Containers) != 1:
		return field.At("containers").Errorf("has %d containers; give the one that serves HTTP", len(pod.Containers))
	case pod.Containers[0].Image == "":
		return field.At("containers[0].image").Errorf("is missing; name the image that serves HTTP")
	case len(pod.Containers[0].Ports) != 1:
		return field.At("containers[0].ports").Errorf("has %d ports; give the one that serves HTTP", len(pod.Containers[0].Ports))
	}
	const unread = "is not read by the container executor, here or in Fission; remove it"
	c.Top.At("spec.environment").NoteOthers(c.fn.Spec.Environment, unread, "namespace")
	c.Top.At("spec.package").NoteOthers(c.fn.Spec.Package, unread, "packageref")
	c.Top.At("spec.package.packageref").NoteOthers(c.fn.Spec.Package.Ref, unread, "namespace")

	c.From("spec.port", field.At("containers[0].ports[0].containerPort"))
	c.spec.Protocol, c.spec.Port, c.spec.GracePeriod = v1alpha1.ProtocolHTTP, pod.Containers[0].Ports[0].ContainerPort, seconds(defaultGracePeriod)
	c.podMeta(c.Top, &c.fn.ObjectMeta)
	return c.pod(field, pod, pod.Containers[0].Name)
}

// resources overrides the resources of the environment or the container with the function's own.
func (c *conversion) resources() error {
	field := c.Top.At("spec.resources")
	if c.executor == poolManager {
		field.NoteOthers(c.fn.Spec.Resources, "is not read by poolmgr, here or in Fission; set the Environment's resources, or use newdeploy")
		return nil
	}
	return c.overrideResources(&c.spec.Resources, "spec.resources", field, c.fn.Spec.Resources)
}

// overrideResources copies each given value that is not zero into the resources at the function's path at.
func (c *conversion) overrideResources(into *v1alpha1.Resources, at string, field definition.Field, given corev1.ResourceRequirements) error {
	nonZero := func(list corev1.ResourceList) corev1.ResourceList {
		list = maps.Clone(list)
		maps.DeleteFunc(list, func(_ corev1.ResourceName, value resource.Quantity) bool { return value.IsZero() })
		return list
	}
	given.Requests, given.Limits = nonZero(given.Requests), nonZero(given.Limits)
	over, err := field.Resources(given)
	for name := range over.Requests {
		c.From(at+".requests."+string(name), field.At("requests.%s", name))
	}
	into.Requests, into.Limits = merged(into.Requests, over.Requests), merged(into.Limits, over.Limits)
	return err
}

// merged returns a new map, because several functions share an environment and must not change its maps.
func merged[M ~map[K]V, K comparable, V any](under, over M) M {
	if len(under)+len(over) == 0 {
		return nil
	}
	all := make(M)
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}

// configuration gives the function its variables, Secrets and ConfigMaps.
func (c *conversion) configuration() error {
	s := &c.fn.Spec
	for i, m := range s.ConfigMaps {
		from := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: m.Name}}}
		if err := c.provide(c.Top.At("spec.configmaps[%d]", i), m, v1alpha1.Mount{Path: "/configs", ConfigMap: m.Name}, from); err != nil {
			return err
		}
	}
	for i, m := range s.Secrets {
		from := corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: m.Name}}}
		if err := c.provide(c.Top.At("spec.secrets[%d]", i), m, v1alpha1.Mount{Path: "/secrets", Secret: m.Name}, from); err != nil {
			return err
		}
	}
	for i, from := range s.EnvFrom {
		c.addEnvFrom(c.Top.At("spec.envFrom[%d]", i), from)
	}
	err := c.env.Add(c.Top.At("spec.env"), s.Env)
	c.spec.Env = c.env.For(c.Conversion, "spec.env")
	return err
}

// provide makes an object appear as files below the mount's path. The container executor does that only on
// request, and makes variables of it unless the function has envFrom.
func (c *conversion) provide(field definition.Field, m mounted, mount v1alpha1.Mount, from corev1.EnvFromSource) error {
	switch {
	case m.Name == "":
		return field.Errorf("has no name; name the object")
	case m.MountPath != "" && (!filepath.IsLocal(m.MountPath) || path.Clean(m.MountPath) == "."):
		return field.At("mountPath").Errorf("is %q; write a relative path to a folder inside %s", m.MountPath, mount.Path)
	}
	if c.executor == container && len(c.fn.Spec.EnvFrom) == 0 {
		c.addEnvFrom(field, from)
	}
	if c.executor != container || m.MountPath != "" {
		namespace := cmp.Or(m.Namespace, c.fn.Namespace, metav1.NamespaceDefault)
		mount.Path = path.Join(mount.Path, cmp.Or(m.MountPath, path.Join(namespace, m.Name)))
		c.addMount(field, mount)
	} else if len(c.fn.Spec.EnvFrom) > 0 {
		field.Notef("is not read beside envFrom, here or in Fission; list it there, or give it a mountPath")
	}
	return nil
}

// What Fission gives a function that does not say. The times are in seconds.
const (
	defaultTimeout     int32 = 60
	defaultLoadTimeout int32 = 120
	defaultIdleTimeout int32 = 120
	defaultConcurrency int32 = 500

	// burst is high because a Deployment puts no limit on a pod's calls.
	burst = 100
)

// scale sets the function's times and its number of pods.
func (c *conversion) scale() {
	s, field := &c.fn.Spec, c.Top.At(strategyPath)
	execution := &s.InvokeStrategy.Execution
	c.From("spec.timeout", c.Top.At("spec.functionTimeout"))
	c.From("spec.pods.idleTimeout", c.Top.At("spec.idletimeout"))
	c.From("spec.loadTimeout", field.At("SpecializationTimeout"))
	c.spec.Timeout = seconds(cmp.Or(s.FunctionTimeout, defaultTimeout))
	c.spec.Pods.IdleTimeout = seconds(*cmp.Or(s.IdleTimeout, new(defaultIdleTimeout)))
	switch load := cmp.Or(execution.SpecializationTimeout, defaultLoadTimeout); {
	case c.executor != container:
		c.spec.LoadTimeout = seconds(load)
	case load != defaultLoadTimeout:
		field.At("SpecializationTimeout").Notef("is not honoured for an image; set the fleet's --pod-start-timeout")
	}

	if c.executor == poolManager {
		field.NoteOthers(execution, "is not read by poolmgr, here or in Fission; size it with concurrency, requestsPerPod and retainPods",
			"ExecutorType", "SpecializationTimeout")
		c.scaleByCalls()
	} else {
		field.NoteOthers(execution, "is not honoured, as the backlog decides the number of pods; "+
			"after fnfleet convert, set pods.concurrency to the calls that keep one pod busy",
			"ExecutorType", "SpecializationTimeout", "MinScale", "MaxScale")
		c.scaleWithinBounds(field, execution)
	}
}

func (c *conversion) scaleByCalls() {
	s, pods := &c.fn.Spec, &c.spec.Pods
	c.From("spec.pods.max", c.Top.At("spec.concurrency"))
	c.From("spec.pods.concurrency", c.Top.At("spec.requestsPerPod"))
	pods.Max = bounded(c.Top.At("spec.concurrency"), cmp.Or(s.Concurrency, defaultConcurrency))
	pods.Concurrency = bounded(c.Top.At("spec.requestsPerPod"), cmp.Or(s.RequestsPerPod, 1))
	if s.OnceOnly {
		if *pods.Concurrency > 1 {
			c.Top.At("spec.requestsPerPod").Notef("gives way to onceOnly, with which a pod serves one call; remove one")
		}
		pods.MaxCalls, pods.Concurrency = 1, new(int32(1))
	}

	pods.Min = s.RetainPods
	c.From("spec.pods.min", c.Top.At("spec.retainPods"))
	if target := s.Provisioned.Target; target != 0 && target > pods.Min {
		pods.Min = target
		c.From("spec.pods.min", c.Top.At("spec.provisionedConcurrency.target"))
	}
	c.Top.At("spec.provisionedConcurrency").NoteOthers(s.Provisioned,
		"is not honoured, and target holds at all times; apply another target on a schedule of your own", "target")
}

func (c *conversion) scaleWithinBounds(field definition.Field, execution *strategy) {
	s, pods := &c.fn.Spec, &c.spec.Pods
	c.From("spec.pods.min", field.At("MinScale"))
	c.From("spec.pods.max", field.At("MaxScale"))
	pods.Min, pods.Burst = execution.MinScale, burst
	pods.Max = bounded(field.At("MaxScale"), cmp.Or(execution.MaxScale, max(execution.MinScale, 1)))

	// Fission's command line writes poolmgr's defaults into every function.
	for _, setting := range []struct {
		name string
		set  bool
	}{
		{"concurrency", s.Concurrency != 0 && s.Concurrency != defaultConcurrency},
		{"requestsPerPod", s.RequestsPerPod > 1},
		{"onceOnly", s.OnceOnly},
		{"retainPods", s.RetainPods != 0},
		{"provisionedConcurrency", s.Provisioned.Target != 0 || len(s.Provisioned.Windows) > 0},
	} {
		if setting.set {
			c.Top.At("spec.%s", setting.name).Notef("is not read by %s, here or in Fission; size it with MinScale and MaxScale, or use poolmgr",
				c.executor)
		}
	}
}

// bounded lowers a limit that is over the fleet's.
func bounded(field definition.Field, limit int32) *int32 {
	if limit > definition.MostPods {
		field.Notef("is %d, and the fleet allows %d; lower it to that", limit, definition.MostPods)
	}
	return new(min(limit, definition.MostPods))
}
