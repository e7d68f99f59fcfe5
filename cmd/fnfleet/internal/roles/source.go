package roles

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
)

// sourceFlags are the same for every role, so that all can be given one set.
func (r *role) sourceFlags() []cli.Flag {
	s := &r.Source
	return cmdline.Under("Functions from source",
		cmdline.List("runtime-image", &r.runtimeImages, "replace a runtime's base image, as `RUNTIME=IMAGE`"),
		cmdline.Number("generic-pods", &s.GenericPods, 0, 1000, "the `NUMBER` of pods to keep waiting for code, for each runtime in use"),
		cmdline.Text("secrets", &s.Secrets, "read each Secret for Git and registries from a folder of its name in `DIR` (default: the pods' namespace)"),
		cmdline.List("package-secret", &s.PackageSecrets, "builds get the .npmrc and pip.conf of the first Secret `NAME` that exists (default: "+strings.Join(s.PackageSecrets, ", ")+")"),
		cmdline.List("artifact-secret", &s.ArtifactSecrets, "store code in the registry of the first Secret `NAME` that exists (default: "+strings.Join(s.ArtifactSecrets, ", ")+")"),
		cmdline.Text("artifact-registry", &s.Push, "push code to `HOST[/PATH]`, if there is no --artifact-secret"),
		cmdline.Text("artifact-pull-registry", &s.Pull, "pull code from `HOST[/PATH]` (default: --artifact-registry)"),
		cmdline.Text("artifact-dir", &s.Dir, "with no registry, keep code in `DIR`, which all roles share (default: on one machine a folder of the fleet's, or else Redis)"),
	)
}

func (r *role) resolveSource() (err error) {
	s := &r.Source
	if s.Images, err = runtimes.ParseImages(r.runtimeImages); err != nil {
		return cmdline.Usagef("--runtime-image: %w", err)
	}
	if info, err := os.Stat(s.Secrets); s.Secrets != "" && (err != nil || !info.IsDir()) {
		return cmdline.Usagef("--secrets is %q, which is no folder; name one that has a folder for each Secret", s.Secrets)
	}
	_, err = artifact.New(artifact.Config{Fleet: r.Name, Push: s.Push, Pull: s.Pull, Dir: s.Dir, Registries: r.Registries})
	return cmdline.Usage(err)
}
