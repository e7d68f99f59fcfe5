package fission

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// environment converts a function that an Environment loads from a Package.
func (c *conversion) environment() error {
	const defaultGracePeriod int32 = 90
	s := &c.fn.Spec
	found, err := resolve[*environment](c.Conversion, c.Top.At("spec.environment"), "Environment", s.Environment, c.fn.Namespace)
	if err != nil {
		return err
	}
	env, field := &found.Object.Spec, found.Top.At("spec")
	switch env.Version {
	case 1:
		c.spec.Runtime = v1alpha1.RuntimeFissionV1
		c.Top.At("spec.package").NoteOthers(s.Package, "is not read by an Environment of version 1, here or in Fission; remove it, or use version 2", "packageref")
	case 2, 3:
		c.spec.Runtime, c.spec.Handler = v1alpha1.RuntimeFissionV2, s.Package.FunctionName
	default:
		return field.At("version").Faultf("is %d; use 1, 2 or 3, as the environment's image needs", env.Version)
	}
	if env.Runtime.Image == "" {
		return field.At("runtime.image").Faultf("is missing; name the environment's image")
	}

	c.From("spec.handler", c.Top.At("spec.package.functionName"))
	c.From("spec.image", field.At("runtime.image"))
	c.From("spec.gracePeriod", field.At("terminationGracePeriod"))
	c.spec.Image, c.spec.GracePeriod = env.Runtime.Image, seconds(*cmp.Or(env.TerminationGracePeriod, new(defaultGracePeriod)))
	c.addPullSecret(field.At("imagepullsecret"), env.ImagePullSecret)
	c.podMeta(found.Top, &found.Object.ObjectMeta)
	if c.executor == newDeploy {
		c.spec.PodLabels = merged(c.spec.PodLabels, c.fn.Labels)
	}
	c.generic(field, found.Object)

	c.Top.At("spec.podspec").NoteOthers(s.PodSpec, "is read only by the container executor, here or in Fission; move it to the Environment's runtime.podspec")
	if env.FunctionsPerContainer != "" && env.FunctionsPerContainer != "single" {
		field.At("allowedFunctionsPerContainer").Notef("is not honoured, as a pod never serves two functions; let them share nothing through its memory or its files")
	}
	if env.ExternalNetwork {
		field.At("allowAccessToExternalNetwork").Notef(`is not honoured; to keep Istio out of the pods, annotate the Environment with sidecar.istio.io/inject: "false"`)
	}

	if err := c.layResources(&c.spec.Resources, "spec.resources", field.At("resources"), env.Resources); err != nil {
		return err
	}
	if err := c.container(field.At("runtime.container"), &env.Runtime.Container, env.Runtime.PodSpec.Volumes); err != nil {
		return err
	}
	if err := c.pod(field.At("runtime.podspec"), &env.Runtime.PodSpec, cmp.Or(env.Runtime.Container.Name, found.Object.Name)); err != nil {
		return err
	}
	return c.code(env.KeepArchive)
}

// generic sizes the pool of pods that wait for code, which only poolmgr has.
func (c *conversion) generic(field definition.Field, env *environment) {
	const fixedSize = 3
	c.From("spec.pods.generic", field.At("poolsize"))
	switch size := env.Spec.PoolSize; {
	case c.executor != poolManager:
		c.spec.Pods.Generic = new(int32(0))
	case env.Spec.Version >= 3:
		c.spec.Pods.Generic = &size
	default:
		c.spec.Pods.Generic = new(int32(fixedSize))
		if size != 0 && size != fixedSize {
			field.At("poolsize").Notef("is read from version 3 on, here as in Fission, so the pool has %d pods; set version to 3", fixedSize)
		}
	}
	// In Fission these come with the code. Here they shape the pod, so each such function would hold a whole pool.
	if own := &c.fn.Spec; len(own.Secrets)+len(own.ConfigMaps)+len(own.Env)+len(own.EnvFrom) > 0 {
		c.spec.Pods.Generic = new(min(*c.spec.Pods.Generic, 1))
	}
}

// build has the builder of a package's environment make the package's source into what pods load.
func (c *conversion) build(pkg definition.Found[*codePackage]) error {
	const defaultCommand, ownName = "/build", "builder"
	s := &pkg.Object.Spec
	found, err := resolve[*environment](c.Conversion, pkg.Top.At("spec.environment"), "Environment", s.Environment, cmp.Or(pkg.Object.Namespace, c.fn.Namespace))
	if err != nil {
		return err
	}
	builder, field := &found.Object.Spec.Builder, found.Top.At("spec.builder")
	if builder.Image == "" {
		return pkg.Top.At("spec.source").Faultf("needs a build, and the Environment %s has no builder; set its builder.image, or give the archive as spec.deployment", found.Object.Name)
	}
	command, origin := strings.TrimSpace(s.BuildCommand), pkg.Top.At("spec.buildcmd")
	if command == "" {
		command, origin = cmp.Or(strings.TrimSpace(builder.Command), defaultCommand), field.At("command")
	}
	if strings.ContainsAny(command, ";|&`$<>()\n") {
		return origin.Faultf("is %q, and no shell reads it; put the commands in a script in the source, and name that", command)
	}
	c.From("spec.build.image", field.At("image"))
	c.From("spec.build.command", origin)
	c.spec.Build = &v1alpha1.Build{Image: builder.Image, Command: strings.Fields(command)}
	c.addPullSecret(found.Top.At("spec.imagepullsecret"), found.Object.Spec.ImagePullSecret)

	const lacking = "is not honoured; a build takes only an image, a command, env and resources, so do without it, or build elsewhere and give the result as the Package's deployment"
	var env definition.Variables
	take := func(field definition.Field, given *corev1.Container) error {
		field.NoteOthers(given, lacking, "name", "image", "env", "resources")
		if given.Image != "" {
			c.From("spec.build.image", field.At("image"))
			c.spec.Build.Image = given.Image
		}
		return cmp.Or(env.Add(field.At("env"), given.Env), c.layResources(&c.spec.Build.Resources, "spec.build.resources", field.At("resources"), given.Resources))
	}
	errs := []error{take(field.At("container"), &builder.Container)}
	field.At("podspec").NoteOthers(builder.PodSpec, lacking, "containers")
	for i := range builder.PodSpec.Containers {
		if given, at := &builder.PodSpec.Containers[i], field.At("podspec.containers[%d]", i); slices.Contains([]string{ownName, builder.Container.Name}, given.Name) {
			errs = append(errs, take(at, given))
		} else {
			at.Notef(lacking)
		}
	}
	c.spec.Build.Env = env.For(c.Conversion, "spec.build.env")
	return cmp.Or(errs...)
}
