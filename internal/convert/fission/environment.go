package fission

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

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
		c.Top.At("spec.package").NoteOthers(s.Package,
			"is not read by an Environment of version 1, here or in Fission; remove it, or use version 2", "packageref")
	case 2, 3:
		c.spec.Runtime, c.spec.Handler = v1alpha1.RuntimeFissionV2, s.Package.FunctionName
	default:
		return field.At("version").Errorf("is %d; use 1, 2 or 3, as the environment's image needs", env.Version)
	}
	if env.Runtime.Image == "" {
		return field.At("runtime.image").Errorf("is missing; name the environment's image")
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

	c.Top.At("spec.podspec").NoteOthers(s.PodSpec,
		"is read only by the container executor, here or in Fission; move it to the Environment's runtime.podspec")
	if env.FunctionsPerContainer != "" && env.FunctionsPerContainer != "single" {
		field.At("allowedFunctionsPerContainer").Notef(
			"is not honoured, as a pod never serves two functions; let them share nothing through its memory or its files")
	}
	if env.ExternalNetwork {
		field.At("allowAccessToExternalNetwork").Notef(
			`is not honoured; to keep Istio out of the pods, annotate the Environment with sidecar.istio.io/inject: "false"`)
	}

	if err := c.overrideResources(&c.spec.Resources, "spec.resources", field.At("resources"), env.Resources); err != nil {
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
	// Fission delivers these with the code. Here they are a part of the pod, so such a function cannot share generic pods,
	// and gets at most one.
	if own := &c.fn.Spec; len(own.Secrets)+len(own.ConfigMaps)+len(own.Env)+len(own.EnvFrom) > 0 {
		c.spec.Pods.Generic = new(min(*c.spec.Pods.Generic, 1))
	}
}

// build converts the builder of a package's environment into the function's spec.build.
func (c *conversion) build(pkg definition.Found[*codePackage]) error {
	const defaultCommand, ownName = "/build", "builder"
	s := &pkg.Object.Spec
	namespace := cmp.Or(pkg.Object.Namespace, c.fn.Namespace)
	found, err := resolve[*environment](c.Conversion, pkg.Top.At("spec.environment"), "Environment", s.Environment, namespace)
	if err != nil {
		return err
	}
	builder, field := &found.Object.Spec.Builder, found.Top.At("spec.builder")
	if builder.Image == "" {
		return pkg.Top.At("spec.source").Errorf(
			"needs a build, and the Environment %s has no builder; set its builder.image, or give the archive as spec.deployment", found.Object.Name)
	}
	command, origin := strings.TrimSpace(s.BuildCommand), pkg.Top.At("spec.buildcmd")
	if command == "" {
		command, origin = cmp.Or(strings.TrimSpace(builder.Command), defaultCommand), field.At("command")
	}
	if strings.ContainsAny(command, ";|&`$<>()\n") {
		return origin.Errorf("is %q, and no shell reads it; put the commands in a script in the source, and name that", command)
	}
	c.From("spec.build.image", field.At("image"))
	c.From("spec.build.command", origin)
	c.spec.Build = &v1alpha1.Build{Image: builder.Image, Command: strings.Fields(command)}
	c.addPullSecret(found.Top.At("spec.imagepullsecret"), found.Object.Spec.ImagePullSecret)

	const notHonoured = "is not honoured; " +
		"a build takes only an image, a command, env and resources, so do without it, or build elsewhere and give the result as the Package's deployment"
	var env definition.Variables
	take := func(field definition.Field, given *corev1.Container) error {
		field.NoteOthers(given, notHonoured, "name", "image", "env", "resources")
		if given.Image != "" {
			c.From("spec.build.image", field.At("image"))
			c.spec.Build.Image = given.Image
		}
		return cmp.Or(env.Add(field.At("env"), given.Env),
			c.overrideResources(&c.spec.Build.Resources, "spec.build.resources", field.At("resources"), given.Resources))
	}
	errs := []error{take(field.At("container"), &builder.Container)}
	field.At("podspec").NoteOthers(builder.PodSpec, notHonoured, "containers")
	for i := range builder.PodSpec.Containers {
		given, at := &builder.PodSpec.Containers[i], field.At("podspec.containers[%d]", i)
		if given.Name == ownName || given.Name == builder.Container.Name {
			errs = append(errs, take(at, given))
		} else {
			at.Notef(notHonoured)
		}
	}
	c.spec.Build.Env = env.For(c.Conversion, "spec.build.env")
	return cmp.Or(errs...)
}

// code gives the function its package's archive, and a build if that is a source.
func (c *conversion) code(keepArchive bool) error {
	ref := reference{c.fn.Spec.Package.Ref.Namespace, c.fn.Spec.Package.Ref.Name}
	pkg, err := resolve[*codePackage](c.Conversion, c.Top.At("spec.package.packageref"), "Package", ref, c.fn.Namespace)
	if err != nil {
		return err
	}
	s, field := &pkg.Object.Spec, pkg.Top.At("spec")
	switch {
	case s.Source.given():
		if s.Deployment.given() {
			field.At("deployment").Notef("is not used, as the fleet builds the source itself; to run this archive, remove spec.source")
		}
		// The builder gets its source unpacked, whatever the environment does with the result.
		if c.spec.Source, err = c.archive(field.At("source"), &s.Source); err != nil {
			return err
		}
		return c.build(pkg)
	case !s.Deployment.given():
		return field.Errorf("has no code; set source or deployment, with a url or a literal")
	case s.BuildCommand != "":
		field.At("buildcmd").Notef("does not run, as a deployment is not built; give the archive as spec.source")
	}
	if c.spec.Source, err = c.archive(field.At("deployment"), &s.Deployment); err == nil {
		c.spec.Source.KeepArchive = keepArchive && c.spec.Source.Inline == nil
	}
	return err
}

func (a *archive) given() bool { return a.Literal != "" || a.URL != "" || a.OCI != nil }

func (c *conversion) archive(field definition.Field, a *archive) (*v1alpha1.Source, error) {
	c.From("spec.source", field)
	c.From("spec.source.archive", field)
	c.From("spec.source.archive.sha256", field.At("checksum.sum"))
	name, local := strings.CutPrefix(a.URL, "archive://")
	switch {
	case a.OCI != nil:
		return nil, field.At("oci").Errorf("is code in an image, which the fleet cannot read; give it by url, or with an ArchiveUploadSpec")
	case a.Type != "" && a.Type != "literal" && a.Type != "url":
		return nil, field.At("type").Errorf("is %q; use literal or url", a.Type)
	case a.Literal != "" && a.URL != "":
		return nil, field.Errorf("has both literal and url; remove one")
	case a.Checksum.Type != "" && a.Checksum.Type != "sha256":
		return nil, field.At("checksum.type").Errorf("is %q; use sha256", a.Checksum.Type)
	case a.Literal != "":
		return literal(field, a)
	case local:
		if a.Checksum.Sum != "" {
			field.At("checksum").Notef("is not read for files on this machine, here or in Fission; remove it")
		}
		return c.files(field.At("url"), name)
	case a.Checksum.Sum == "":
		return nil, field.At("checksum").Errorf(
			"is missing, and the fleet verifies what it fetches; set its type to sha256, and its sum to what sha256sum prints for the file")
	case strings.HasPrefix(a.URL, "http://storagesvc"):
		field.At("url").Notef("is in Fission's own storage, which may refuse the fleet and goes with Fission; " +
			"save the archive with fission package getsrc or getdeploy, and give it with an ArchiveUploadSpec")
	}
	return &v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{URL: a.URL, SHA256: strings.ToLower(a.Checksum.Sum)}}, nil
}

// literal converts an archive given in base64. Text becomes an inline file with no name, so that it stays readable.
func literal(field definition.Field, a *archive) (*v1alpha1.Source, error) {
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(a.Literal), ""))
	if err != nil {
		return nil, field.At("literal").Errorf("is not base64; write what base64 prints for the file")
	}
	sum := sha256.Sum256(data)
	if actual := hex.EncodeToString(sum[:]); a.Checksum.Sum != "" && !strings.EqualFold(a.Checksum.Sum, actual) {
		return nil, field.At("checksum.sum").Errorf("is not the literal's, which is %s; correct one", actual)
	}
	control := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) }
	if text := string(data); utf8.Valid(data) && !strings.ContainsFunc(text, control) {
		return &v1alpha1.Source{Inline: map[string]string{"-": text}}, nil
	}
	return &v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{Data: base64.StdEncoding.EncodeToString(data)}}, nil
}

// files returns the source that an ArchiveUploadSpec selects. As in "fission spec apply", its patterns count from the folder
// above the specs, and a rootdir or a lone zip file from the working folder.
func (c *conversion) files(field definition.Field, name string) (*v1alpha1.Source, error) {
	found, err := resolve[*upload](c.Conversion, field, "ArchiveUploadSpec", reference{Name: name}, "")
	if err != nil {
		return nil, err
	}
	u, root := found.Object, found.Object.RootDir
	if len(u.Include) == 0 {
		return nil, found.Top.At("include").Errorf("is empty; list the files, or patterns for them")
	}
	if dir := found.Top.Dir(); root == "" && dir != "" {
		root = filepath.Join(dir, "..")
	}
	c.From("spec.source.include", found.Top.At("include"))
	c.From("spec.source.exclude", found.Top.At("exclude"))
	code := &v1alpha1.Source{Path: root, Include: u.Include, Exclude: u.Exclude}
	if lone := u.Include[0]; len(u.Include) == 1 && strings.EqualFold(filepath.Ext(lone), ".zip") && isFile(lone) {
		code = &v1alpha1.Source{Path: lone}
	}
	code.Path, err = filepath.Abs(code.Path)
	return code, err
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
