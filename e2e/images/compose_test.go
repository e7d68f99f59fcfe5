//go:build e2e

package images

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

var docker = tool{args: []string{"docker"}}

// project is the shipped compose file, brought up.
type project struct {
	name    string
	compose tool
}

// goImage is GO_IMAGE, or else a stand-in whose go command hands over the binaries that were built outside.
func goImage(tb testing.TB, o *outside) string {
	tb.Helper()
	if named := os.Getenv("GO_IMAGE"); named != "" {
		return named
	}
	return o.push(tb, "golang:stand-in", imagekit.Spec{
		Programs: map[string]string{"/built/fnfleet": bin("fnfleet"), "/built/fnfleet-agent": bin("fnfleet-agent")},
		Files: map[string]string{
			"/etc/ssl/certs/ca-certificates.crt": "",
			"/usr/local/bin/go":                  "#!/bin/sh\nwhile [ $# -gt 0 ]; do [ \"$1\" != -o ] || { mkdir -p $2 && cp /built/* $2; } || exit; shift; done\n",
		},
	})
}

func composeUp(t *testing.T, o *outside, localImage string) (*project, *installation) {
	t.Helper()
	dir, p := t.TempDir(), &project{name: unique("e2e")}
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(o.dockerConfig()), 0o600))
	write(t, filepath.Join(dir, "ca.pem"), o.trusted.ca)
	role := fmt.Sprintf(`{volumes: ["%s:/etc/fnfleet:ro"], extra_hosts: ["localhost:%s"],
    environment: {FNFLEET_DOCKER_CONFIG: /etc/fnfleet/config.json, FNFLEET_REGISTRY_CA: /etc/fnfleet/ca.pem}}`, dir, o.host)
	override := write(t, filepath.Join(dir, "override.yaml"), "services:\n  dispatcher: &role "+role+"\n  worker: *role\n  scheduler: *role\n")

	grpcAddress := testkit.FreeAddress(t)
	_, grpcPort, _ := net.SplitHostPort(grpcAddress)
	p.compose = tool{
		args: []string{"docker", "compose", "-p", p.name, "-f", "docker-compose.yaml", "-f", override},
		env: append(o.settings("docker.io/library/"+localImage), "GO_IMAGE="+goImage(t, o), "REDIS_IMAGE="+redisImage(t, o.prefix),
			"FNFLEET_IMAGE="+p.name, "DOCKER_SOCKET="+strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://"), "GRPC_PORT="+grpcPort, "HTTP_PORT=0"),
	}
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := p.compose.try("", "logs", "--tail=150")
			t.Log(logs)
		}
		_, _ = p.compose.try("", "down", "--volumes", "--rmi=all")
	})
	p.compose.run(t, "up", "--detach", "--wait")
	return p, &installation{outside: o, deployment: p, client: connect(t, grpcAddress)}
}

// containers returns the labels of the functions' containers on the project's network, by id.
func (p *project) containers(tb testing.TB) map[string][]string {
	tb.Helper()
	found := map[string][]string{}
	listing := docker.run(tb, "ps", "--all", "--filter", "label=fnfleet.dev/fleet", "--format",
		`{{.ID}} {{.Label "fnfleet.dev/fleet"}} {{.Label "fnfleet.dev/pod"}} {{.Label "fnfleet.dev/function"}}`)
	for line := range strings.Lines(listing) {
		if words := strings.Fields(line); strings.Contains(words[1], p.name) {
			found[words[0]] = words[2:]
		}
	}
	return found
}

func (p *project) pods(tb testing.TB) map[string]string {
	tb.Helper()
	pods := map[string]string{}
	for _, labels := range p.containers(tb) {
		pods[labels[0]] = labels[1]
	}
	return pods
}

func (p *project) kill(tb testing.TB, pod string) {
	tb.Helper()
	docker.run(tb, "kill", docker.run(tb, "ps", "--quiet", "--filter", "label=fnfleet.dev/pod="+pod))
}

func (p *project) redis(tb testing.TB, command ...string) string {
	tb.Helper()
	return p.compose.run(tb, append([]string{"exec", "-T", "redis", "sh", "-c", `REDISCLI_AUTH=$(cat /redis-password/password) redis-cli -e "$@"`, "sh"}, command...)...)
}

func (p *project) restartRoles(tb testing.TB) {
	tb.Helper()
	tb.Cleanup(func() {
		if tb.Failed() { // a later test replaces these containers
			tb.Log(p.compose.run(tb, "logs", "--tail=60", "worker", "scheduler"))
		}
	})
	for id := range strings.FieldsSeq(p.compose.run(tb, "ps", "--quiet", "worker", "scheduler", "dispatcher")) {
		docker.run(tb, "restart", "--time=35", id)
		await(tb, "the role is healthy", func() bool { return docker.run(tb, "inspect", "--format={{.State.Health.Status}}", id) == "healthy" })
	}
}

// down takes the project down, and checks that no container is left.
func (p *project) down(tb testing.TB) {
	tb.Helper()
	_, err := p.compose.try("", "down")
	if left := p.containers(tb); len(left) > 0 {
		tb.Errorf("containers are left: %v", left)
	}
	// The engine counts a network's endpoints apart from its list of them, and the two can part:
	// https://github.com/moby/moby/issues/42119. It then keeps a network that has nothing on it.
	if err != nil && strings.Contains(err.Error(), "has active endpoints") &&
		docker.run(tb, "network", "inspect", "--format={{len .Containers}}", p.name+"_functions") == "0" &&
		p.compose.run(tb, "ps", "--all", "--quiet") == "" {
		tb.Logf("the engine keeps an empty network: %v", err)
		return
	}
	testkit.Check(tb, err)
}

// wantHealthy checks the number of each service's containers, and that all publish only on loopback.
func (p *project) wantHealthy(t *testing.T, workers int) {
	t.Helper()
	got := map[string]int{}
	for line := range strings.Lines(p.compose.run(t, "ps", "--all", "--format=json")) {
		var container struct {
			Service, Health string
			Publishers      []struct {
				URL           string
				PublishedPort int
			}
		}
		testkit.Check(t, json.Unmarshal([]byte(line), &container))
		got[container.Service+" "+container.Health]++
		for _, port := range container.Publishers {
			if port.PublishedPort != 0 && port.URL != "127.0.0.1" {
				t.Errorf("%s publishes on %s", container.Service, port.URL)
			}
		}
	}
	if diff := cmp.Diff(map[string]int{"redis healthy": 1, "keygen ": 1, "redis-password ": 1, "dispatcher healthy": 1, "scheduler healthy": 1, "worker healthy": workers}, got); diff != "" {
		t.Errorf("containers (-want +got):\n%s", diff)
	}
}

// buildLocally tags an image that no registry has.
func buildLocally(tb testing.TB, o *outside, tag, says string) {
	tb.Helper()
	docker.feed(tb, fmt.Sprintf("FROM %s\nENV SAYS=%s\n", o.push(tb, "local-base:v1", shell("")), says), "build", "--tag", tag, "-")
	tb.Cleanup(func() { _, _ = docker.try("", "rmi", "--force", tag) })
}

func TestDockerCompose(t *testing.T) {
	need(t, "DOCKER_HOST")
	o, local := newOutside(t), unique("local")
	p, up := composeUp(t, o, local)

	t.Run("up", func(t *testing.T) {
		p.wantHealthy(t, 2)
		mentions(t, p.redis(t, "info", "persistence"), "aof_enabled:1")
		mentions(t, p.compose.run(t, "exec", "-T", "redis", "redis-cli", "ping"), "NOAUTH")
		mentions(t, docker.run(t, "inspect", "--format={{.Config.User}}", p.name), "65532")
	})
	together(t, up.in, slices.Concat(podScenarios, imageScenarios, serverScenarios, sourceScenarios, []scenario[fleet]{
		{"an image that only the engine has", func(f fleet) {
			buildLocally(f.t, o, local+":dev", "built")
			f.want(local+":dev", "echo $SAYS", "built")
			buildLocally(f.t, o, local+":dev", "rebuilt")
			f.awaitAnswer(local+":dev", "echo $SAYS", "rebuilt")
			f.awaitPods(local+":dev", 1)
		}},
		{"a function cannot reach Redis", func(f fleet) {
			f.defineShell("curious")
			address := docker.run(f.t, "inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", p.compose.run(f.t, "ps", "--quiet", "redis"))
			f.want("curious", "echo QUIT | timeout 2 nc "+address+" 6379 || echo closed", "closed")
		}},
	}))
	t.Run("four workers", func(t *testing.T) {
		f := up.in(t)
		f.defineShell("scaled", "pods: {min: 1, max: 1}")
		stop := f.load("scaled", "echo $FNFLEET_POD", f.awaitPods("scaled", 1)...)
		p.compose.run(t, "up", "--detach", "--wait", "--scale", "worker=4")
		p.wantHealthy(t, 4)
		p.compose.run(t, "up", "--detach", "--wait")
		stop()
	})
	inTurn(t, up.in, lastScenarios)
	t.Run("down", func(t *testing.T) {
		f, g := up.in(t), o.newBarrier()
		f.push(t, "last:v1", shell("last"))
		f.want("last:v1", "echo $SAYS", "last")
		delayed := testkit.Must(f.client.Submit(f.ctx, "last:v1", []byte(g.command+"; echo $SAYS"), client.WithDelay(10*time.Second)))
		volumes := docker.run(t, "volume", "ls", "--quiet", "--filter", "dangling=true")
		p.down(t)
		if left := strings.Fields(docker.run(t, "volume", "ls", "--quiet", "--filter", "dangling=true")); len(left) != len(strings.Fields(volumes))+4 {
			t.Errorf("the unused volumes went from %q to %q, want only the project's own added", volumes, left)
		}

		// Redis's volume has kept what was accepted. The settings are those of docs/compose.md, and serve the next part.
		p.compose.env = append(p.compose.env, "S3_IMAGE="+seaweedImage(t, o), "COMPOSE_PROFILES=s3",
			"FNFLEET_BLOB_STORE=s3://fnfleet?endpoint=http://s3:8333&region=us-east-1", "FNFLEET_MAX_PAYLOAD=5GiB")
		p.compose.run(t, "up", "--detach", "--wait")
		awaitDispatcher(t, f.client)
		g.open()
		f.wantResult(delayed, "last")
	})
	t.Run("the profile s3 streams large payloads", func(t *testing.T) {
		f, large := up.in(t), strings.Repeat("0123456789", 2<<20)
		f.push(t, "copy:v1", imagekit.Spec{Cmd: []string{"cat"}})
		f.define("copy", "copy:v1")
		output, err := f.client.RunStream(f.ctx, "copy", strings.NewReader(large))
		testkit.Check(t, err)
		defer func() { _ = output.Close() }()
		if got, err := io.ReadAll(output); err != nil || string(got) != large {
			t.Errorf("got %d bytes of %d, and %v", len(got), len(large), err)
		}
	})
}

// seaweedImage is S3_IMAGE, or else a stand-in with this machine's SeaweedFS.
func seaweedImage(tb testing.TB, o *outside) string {
	tb.Helper()
	if named := os.Getenv("S3_IMAGE"); named != "" {
		return named
	}
	weed, err := exec.LookPath("weed")
	if err != nil {
		tb.Fatal("this test needs S3_IMAGE, or SeaweedFS's weed")
	}
	return o.push(tb, "seaweedfs:stand-in", imagekit.Spec{Programs: map[string]string{"/usr/local/bin/weed": weed}})
}
