package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/image"
)

// backendFlags are the same for every role, so that all can be given one set.
func (r *role) backendFlags() []cli.Flag {
	return append([]cli.Flag{
		choiceFlag("backend", &r.Backend, []string{fleet.BackendProcess, fleet.BackendDocker, fleet.BackendKubernetes}, "the `KIND` of pods"),
		textFlag("agent", &r.agent, "the agent's `PATH`, for process and docker (default: fnfleet-agent beside this program, or else this program)"),
	}, under("Images, with --backend docker or kubernetes",
		textFlag("default-image-prefix", &r.Images.DefaultPrefix, "the `PREFIX` of an image whose name has no /; empty is Docker Hub"),
		listFlag("allow-image", &r.Images.Allowed, "run only images under `PREFIX`"),
		textFlag("docker-config", &r.registries.DockerConfig, "take registries' credentials from the Docker config at `PATH` (default: Docker's own)"),
		textFlag("registry-ca", &r.registries.CAFile, "also trust the certificates in the PEM file at `PATH`"),
		listFlag("plain-http-registry", &r.registries.PlainHTTP, "reach the registry at `HOST[:PORT]` without TLS"),
		durationFlag("tag-refresh", &r.TagRefresh, 100*time.Millisecond, "look the tags in use up again every `DURATION`"),
		textFlag("docker-network", &r.DockerNetwork, "docker: put containers on the network `NAME`, and call them there (default: publish each on 127.0.0.1)"),
		textFlag("kubeconfig", &r.Kubernetes.Kubeconfig, "kubernetes: the kubeconfig at `PATH` (default: kubectl's, or the pod's service account)"),
		textFlag("namespace", &r.Kubernetes.Namespace, "kubernetes: the `NAME` of the namespace with functions and their pods (default: the kubeconfig's)"),
		textFlag("agent-image", &r.AgentImage, "kubernetes: fnfleet's own `IMAGE`, from which pods get their agent"),
		textFlag("node-arch", &r.Kubernetes.Arch, "kubernetes: run functions on nodes of this `ARCH`, such as arm64 (default: this program's)"),
		textFlag("pod-template", &r.Kubernetes.PodTemplate, "kubernetes: pods start from the PodTemplate `NAME`, if it exists"),
		listFlag("image-pull-secret", &r.Kubernetes.PullSecrets, "kubernetes: every pod pulls with the Secret `NAME`"),
	)...)
}

func (r *role) resolveBackend() (err error) {
	if r.Registries, err = image.NewRegistries(r.registries); err != nil {
		return usage(err)
	}
	if !r.Roles.HasPods() {
		return nil
	}
	if r.Backend == fleet.BackendKubernetes {
		if _, err := image.Parse(r.AgentImage); err != nil {
			return usagef("--agent-image is missing or malformed; name fnfleet's own image, from which pods on Kubernetes get their agent")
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
			return nil, usagef("cannot run the agent: %w; correct --agent", err)
		}
		return []string{found}, nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find the agent: %w; name it with --agent", err)
	}
	// The separate agent is far smaller, and there is one in every pod.
	if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), "fnfleet-agent")); err == nil {
		return []string{beside}, nil
	}
	return []string{self, agentCommand}, nil
}
