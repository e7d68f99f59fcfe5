package roles

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// AgentCommand is the first argument that makes this program act as a pod's agent, for when fnfleet-agent is not beside it.
const AgentCommand = "agent"

// backendFlags are the same for every role, so that all can be given one set.
func (r *role) backendFlags() []cli.Flag {
	return append([]cli.Flag{
		cmdline.Choice("backend", &r.Backend, fleet.BackendNames(), "the `KIND` of pods"),
		cmdline.Text("agent", &r.agent,
			"the agent's `PATH`, for process and docker (default: fnfleet-agent beside this program, or else this program)"),
	}, cmdline.Under("Images, with --backend docker or kubernetes",
		cmdline.Text("default-image-prefix", &r.Images.DefaultPrefix, "the `PREFIX` of an image whose name has no /; empty is Docker Hub"),
		cmdline.List("allow-image", &r.Images.Allowed, "run only images under `PREFIX`"),
		cmdline.Text("docker-config", &r.registries.DockerConfig,
			"take registries' credentials from the Docker config at `PATH` (default: Docker's own)"),
		cmdline.Text("registry-ca", &r.registries.CAFile, "also trust the certificates in the PEM file at `PATH`"),
		cmdline.List("plain-http-registry", &r.registries.PlainHTTP, "reach the registry at `HOST[:PORT]` without TLS"),
		cmdline.Duration("tag-refresh", &r.TagRefresh, 100*time.Millisecond, "look the tags in use up again every `DURATION`"),
		cmdline.Text("docker-network", &r.DockerNetwork,
			"docker: put containers on the network `NAME`, and call them there (default: publish each on 127.0.0.1)"),
		cmdline.Text("kubeconfig", &r.Kubernetes.Kubeconfig,
			"kubernetes: the kubeconfig at `PATH` (default: kubectl's, or the pod's service account)"),
		cmdline.Text("namespace", &r.Kubernetes.Namespace,
			"kubernetes: the `NAME` of the namespace with functions and their pods (default: the kubeconfig's)"),
		cmdline.Text("agent-image", &r.AgentImage, "kubernetes: fnfleet's own `IMAGE`, from which pods get their agent"),
		cmdline.Text("node-arch", &r.Kubernetes.Arch,
			"kubernetes: run functions on nodes of this `ARCH`, such as arm64 (default: this program's)"),
		cmdline.Text("pod-template", &r.Kubernetes.PodTemplate, "kubernetes: pods start from the PodTemplate `NAME`, if it exists"),
		cmdline.List("image-pull-secret", &r.Kubernetes.PullSecrets, "kubernetes: every pod pulls with the Secret `NAME`"),
	)...)
}

func (r *role) resolveBackend() (err error) {
	if r.Registries, err = image.NewRegistries(r.registries); err != nil {
		return cmdline.Usage(err)
	}
	if !r.Roles.HasPods() {
		return nil
	}
	if r.Backend == fleet.BackendKubernetes {
		if _, err := image.Parse(r.AgentImage); err != nil {
			return cmdline.Usagef("--agent-image is missing or malformed").
				WithFix("name fnfleet's own image, from which pods on Kubernetes get their agent")
		}
	}
	r.Agent, err = findAgent(r.agent)
	return err
}

func findAgent(path string) ([]string, error) {
	if path != "" {
		found, err := exec.LookPath(path)
		if err == nil {
			found, err = filepath.Abs(found)
		}
		if err != nil {
			return nil, cmdline.Usagef("cannot run the agent: %w", err).WithFix("correct --agent")
		}
		return []string{found}, nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot find the agent: %w", err).WithFix("name it with --agent")
	}
	// The separate program is preferred: it takes far less memory, and every pod runs an agent.
	if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), "fnfleet-agent")); err == nil {
		return []string{beside}, nil
	}
	return []string{self, AgentCommand}, nil
}

// sourceFlags are the same for every role, so that all can be given one set.
func (r *role) sourceFlags() []cli.Flag {
	s := &r.Source
	return cmdline.Under("Functions from source",
		cmdline.List("runtime-image", &r.runtimeImages, "replace a runtime's base image, as `RUNTIME=IMAGE`"),
		cmdline.Number("generic-pods", &s.GenericPods, 0, 1000, "the `NUMBER` of pods to keep waiting for code, for each runtime in use"),
		cmdline.Text("secrets", &s.Secrets,
			"read each Secret for Git and registries from a folder of its name in `DIR` (default: the pods' namespace)"),
		cmdline.List("package-secret", &s.PackageSecrets,
			"builds get the .npmrc and pip.conf of the first Secret `NAME` that exists (default: "+strings.Join(s.PackageSecrets, ", ")+")"),
		cmdline.List("artifact-secret", &s.ArtifactSecrets,
			"store code in the registry of the first Secret `NAME` that exists (default: "+strings.Join(s.ArtifactSecrets, ", ")+")"),
		cmdline.Text("artifact-registry", &s.Push, "push code to `HOST[/PATH]`, if there is no --artifact-secret"),
		cmdline.Text("artifact-pull-registry", &s.Pull, "pull code from `HOST[/PATH]` (default: --artifact-registry)"),
		cmdline.Text("artifact-dir", &s.Dir,
			"with no registry, keep code in `DIR`, which all roles share (default: on one machine a folder of the fleet's, or else Redis)"),
	)
}

func (r *role) resolveSource() (err error) {
	s := &r.Source
	if s.Images, err = runtimes.ParseImages(r.runtimeImages); err != nil {
		return cmdline.Usagef("--runtime-image: %w", err)
	}
	if info, err := os.Stat(s.Secrets); s.Secrets != "" && (err != nil || !info.IsDir()) {
		return cmdline.Usagef("--secrets is %q, which is no folder", s.Secrets).WithFix("name one that has a folder for each Secret")
	}
	_, err = artifact.New(artifact.Config{Fleet: r.Name, Push: s.Push, Pull: s.Pull, Dir: s.Dir, Registries: r.Registries})
	return cmdline.Usage(err)
}
