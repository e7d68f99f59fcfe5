//go:build e2e

package e2e

import (
	"io"
	"log"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

// finds runs the doctor, which must end with an exit code and have a line that matches each pattern.
func (c *cluster) finds(code int, env []string, line string, patterns ...string) {
	c.t.Helper()
	cmd := c.command("", append([]string{"doctor"}, strings.Fields(line)...)...)
	cmd.Env = append(cmd.Env, env...)
	out, _ := cmd.CombinedOutput() // the exit code tells
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(pattern, " ", " +")).Match(out) {
			c.t.Errorf("doctor %s has no line %q:\n%s", line, pattern, out)
		}
	}
	if cmd.ProcessState.ExitCode() != code {
		c.t.Errorf("doctor %s exited with %d, want %d:\n%s", line, cmd.ProcessState.ExitCode(), code, out)
	}
}

func TestTheDoctorSaysWhatToFix(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("echo", "cat")

	c.part("a fleet that is well", func(c *cluster) {
		c.finds(0, nil, "", "ok redis", "warning redis .*appendonly", "ok permissions Redis", "ok fleet .*workers: 1", "ok backend", "ok functions 1 of the 1", "ok fleet the dispatcher")
		c.mentions(c.succeeds("", "doctor", "-o", "json"), `"area": "redis"`, `"result": "ok"`)
		c.leftNothing()
	})

	c.part("settings and this machine", func(c *cluster) {
		c.finds(3, nil, "--config absent.yaml", "failure settings .*absent.yaml")
		c.finds(3, nil, "--agent true --state-dir "+c.write("file", ""), "failure backend .*not fnfleet's agent", "failure permissions .*--state-dir")
		c.finds(0, nil, "--seal-keys keys", "warning permissions .*chmod o-r", "ok settings --seal-keys has each key")
		c.finds(3, nil, "--seal-keys "+c.write("other-keys", string(seal.Generate())), "failure settings .*without the key")
		c.finds(0, []string{"FNFLEET_SEAL_KEYS="}, "", "warning settings .*these settings have none")
		for line, want := range map[string]string{"/bin/sh\r": `"/bin/sh\\r"`, "/usr/bin/env sh\r": `"sh\\r"`, "/no/such -e": `"/no/such"`, " /usr/bin/env sh": ""} {
			c.write("script", "#!"+line+"\ncat\n")
			config := "--config " + c.write("script.yaml", header("script")+"  command: [./script]\n")
			if want == "" {
				c.finds(0, nil, config, "ok functions 2 of the 2")
			} else {
				c.finds(3, nil, config, "failure functions script: .*interpreter "+want)
			}
		}
		config := c.write("functions.yaml", header("lost")+"  command: [no-such-program]\n---\n"+header("far")+"  endpoint: "+c.deadAddress()+"\n---\n"+header("boxed")+"  image: example.com/fn:v1\n")
		c.finds(3, nil, "--config "+config, "failure functions lost: .*no-such-program", "failure functions far: .*start its server", "failure functions boxed: .*--backend docker")
		c.finds(0, nil, "--for scheduler --config "+c.write("lost.yaml", header("lost")+"  command: [no-such-program]\n"))
	})

	c.part("Redis", func(c *cluster) {
		c.finds(3, nil, "--redis redis://"+c.deadAddress(), "failure redis .*start it", "ok backend")
		testkit.Check(c.t, c.redis.Do(c.ctx, "ACL", "SETUSER", "mute", "on", ">word", "~*", "resetchannels", "+@all").Err())
		c.finds(3, nil, "--redis "+strings.Replace(c.redisURL, "//", "//mute:word@", 1), "failure permissions .*&fnfleet:")
		c.finds(0, nil, "--fleet other --for worker", "warning fleet no process of the fleet other")
	})

	c.part("an engine, a cluster and registries", func(c *cluster) {
		nobody := c.deadAddress()
		c.finds(3, []string{"DOCKER_HOST=tcp://" + nobody}, "--backend docker", "failure backend .*DOCKER_HOST")
		kubeconfig := c.write("kubeconfig", `{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: "http://`+nobody+`"}}]}`)
		c.finds(3, nil, "--backend kubernetes --for dispatcher --kubeconfig "+kubeconfig, "failure backend .*--kubeconfig")

		address := c.fakeDocker(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
		testkit.Check(c.t, remote.Write(testkit.Must(name.NewTag(address+"/fn:v1")), imagekit.Build(c.t, imagekit.Spec{Bare: true, Arch: "amd64", Entrypoint: []string{"/fn"}})))
		env := []string{"DOCKER_HOST=tcp://" + address, "FNFLEET_BACKEND=docker", "FNFLEET_PLAIN_HTTP_REGISTRY=" + address, "FNFLEET_FOR=dispatcher"}
		c.finds(0, env, address+"/fn:v1 --artifact-registry "+address+"/code", "ok backend the Docker engine", "ok registries the image", "ok registries .*can be pushed")
		c.finds(3, env, address+"/fn:v2 --artifact-registry "+nobody+"/code", "failure registries .*has no image", "failure registries .*cannot be stored")
	})

	c.part("a role is missing", func(c *cluster) {
		c.schedulers[0].Stop(syscall.SIGTERM)
		c.succeeds("", "pause", "echo")
		c.finds(3, nil, "", "failure fleet no scheduler runs", "warning functions echo is paused")
		c.finds(3, nil, "--server "+c.deadAddress(), "failure fleet cannot reach a dispatcher")
	})

	c.part("dev, on its embedded Redis", func(c *cluster) {
		dev := launch(c.t, environment(c.path("tmp")), "dev").awaitReady(c.t)
		c.finds(0, []string{"FNFLEET_REDIS="}, "--server "+dev.grpc, "ok fleet .*schedulers: 1")
	})
}
