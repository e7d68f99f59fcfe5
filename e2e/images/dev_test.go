//go:build e2e

package images

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestDockerDev(t *testing.T) {
	need(t, "DOCKER_HOST")
	o, local := newOutside(t), unique("local")
	buildLocally(t, o, local, "built")
	env := append(o.settings("docker.io/library/"+local), "FNFLEET_DOCKER_CONFIG="+write(t, filepath.Join(t.TempDir(), "config.json"), "{}"))
	left := func(function string) string {
		return docker.run(t, "ps", "--all", "--quiet", "--filter", "label=fnfleet.dev/function="+function)
	}
	dev := func(t *testing.T, args ...string) (*testkit.Process, fleet) {
		t.Helper()
		address := testkit.FreeAddress(t)
		cmd := exec.Command(bin("fnfleet"), append([]string{"dev", "--ephemeral", "--backend", "docker", "--listen", address, "--http", "127.0.0.1:0"}, args...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), env...), t.Output()
		return testkit.Start(t, cmd), (&installation{outside: o, client: connect(t, address)}).in(t)
	}

	t.Run("run needs no server", func(t *testing.T) {
		if got := (tool{[]string{bin("fnfleet")}, env}).feed(t, "echo $SAYS", "run", "--backend", "docker", local); got != "built" {
			t.Errorf("got %q, want built", got)
		}
		if ids := left(local + ":latest"); ids != "" {
			t.Errorf("containers are left: %s", ids)
		}
	})

	t.Run("the doctor finds the engine and an image", func(t *testing.T) {
		said := tool{[]string{bin("fnfleet")}, env}.run(t, "doctor", "--backend", "docker", "--for", "scheduler", "--redis", testkit.RealRedis(t), local)
		mentions(t, said, "the Docker engine answers", "the image "+local+" is there")
	})

	t.Run("a file defines images and commands, and is reloaded", func(t *testing.T) {
		o.push(t, "filed:v1", shell("filed"))
		const command = "---\napiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: shout}\nspec: {protocol: stdio, command: [tr, a-z, A-Z]}\n"
		config := write(t, filepath.Join(t.TempDir(), "functions.yaml"), manifest("filed", "filed:v1", "env: [{name: COLOUR, value: red}]")+command)
		process, f := dev(t, "--config", config)
		f.want("filed", "echo $SAYS $COLOUR", "filed red")
		f.want("shout", "on the worker", "ON THE WORKER")
		write(t, config, manifest("filed", "filed:v1", "env: [{name: COLOUR, value: green}]"))
		f.awaitAnswer("filed", "echo $COLOUR", "green")
		f.define("secretive", "filed:v1", "mounts: [{path: /etc/token, secret: token}]")
		f.refused("secretive", codes.FailedPrecondition, "mounts", "--backend kubernetes")

		if code := process.Stop(syscall.SIGINT); code != 0 || left("filed") != "" {
			t.Errorf("it exited with %d, and left %q", code, left("filed"))
		}
	})

	t.Run("two fleets keep apart, and a killed one leaves nothing", func(t *testing.T) {
		first, f := dev(t)
		_, other := dev(t, "--tick", "20ms")
		f.call(local, "true")
		pod := other.call(local, "echo $FNFLEET_POD")
		first.Stop(syscall.SIGKILL)
		await(t, "one container is left", func() bool { return len(strings.Fields(left(local+":latest"))) == 1 })
		other.want(local, "echo $FNFLEET_POD", pod)
	})
}
