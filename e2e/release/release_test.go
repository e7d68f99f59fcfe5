//go:build e2e

// Package release installs fnfleet as a user does, and runs it in an empty folder with nothing of the checkout in reach.
package release

import (
	"flag"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	module, version = "github.com/fnfleet/fnfleet", "v0.0.1-test"
	native          = runtime.GOOS + "/" + runtime.GOARCH
)

var platforms = flag.String("platforms", native, "those to build archives for, of which only this machine's is run")

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, env
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, output)
	}
	return string(output)
}

func TestAnArchive(t *testing.T) {
	dist, unpacked := t.TempDir(), t.TempDir()
	run(t, "../..", nil, "make", "dist", "DIST="+dist, "VERSION="+version, "PLATFORMS="+*platforms)
	if checked := run(t, dist, nil, "shasum", "-a", "256", "-c", "SHA256SUMS"); strings.Count(checked, ": OK") != len(strings.Fields(*platforms)) {
		t.Errorf("the checksums give:\n%s", checked)
	}
	for platform := range strings.FieldsSeq(*platforms) {
		name := "fnfleet_" + version + "_" + strings.ReplaceAll(platform, "/", "_")
		run(t, unpacked, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
		system, arch, _ := strings.Cut(platform, "/")
		for _, program := range []string{"fnfleet", "fnfleet-agent"} {
			built := run(t, unpacked, nil, "go", "version", "-m", filepath.Join(name, program))
			if !strings.Contains(built, "GOOS="+system) || !strings.Contains(built, "GOARCH="+arch) {
				t.Errorf("%s of %s is built so:\n%s", program, platform, built)
			}
		}
	}
	works(t, filepath.Join(unpacked, "fnfleet_"+version+"_"+strings.ReplaceAll(native, "/", "_"), "fnfleet"))
}

// The repository is one with only the files that Git tracks. The other modules come from this machine's cache.
func TestGoInstallFromAGitURL(t *testing.T) {
	repository, home := t.TempDir(), t.TempDir()
	env := append(os.Environ(),
		"GIT_CONFIG_GLOBAL="+filepath.Join(home, "gitconfig"), "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GOPROXY=file://"+strings.TrimSpace(run(t, "", nil, "go", "env", "GOMODCACHE"))+"/cache/download", "GONOPROXY="+module, "GOSUMDB=off",
		"GOMODCACHE="+filepath.Join(home, "modules"), "GOBIN="+filepath.Join(home, "bin"), "CGO_ENABLED=0")
	run(t, "../..", env, "sh", "-ec", `git ls-files -z | tar --null -T - -cf - | tar -C "$1" -xf -
		cd "$1"
		git config --global user.name test
		git config --global user.email test@example.com
		git config --global "url.file://$1.insteadOf" "https://$2"
		git init -q
		git add -A
		git commit -qm release
		git tag "$3"`, "sh", repository, module, version)
	// With the flags of an archive, the two share what is compiled.
	run(t, home, env, "go", "install", "-modcacherw", "-trimpath", "-tags", "grpcnotrace", module+"/cmd/fnfleet@"+version)
	works(t, filepath.Join(home, "bin", "fnfleet"))
}

func works(t *testing.T, fnfleet string) {
	t.Helper()
	dir, grpcAddress, httpAddress := t.TempDir(), testkit.FreeAddress(t), testkit.FreeAddress(t)
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + t.TempDir()}
	expect := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	write := func(name, content string) {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	expect(run(t, dir, env, fnfleet, "version"), version+"\n")

	write("app.yaml", "apiVersion: v1\nkind: Service\nmetadata:\n  name: shop # kept\n  namespace: old\n")
	expect(run(t, dir, env, fnfleet, "run", "set-namespace", ".", "--", "namespace=prod"), "updated app.yaml")
	expect(run(t, dir, env, "cat", "app.yaml"), "shop # kept\n  namespace: prod\n")

	// This one takes a pod, and so an agent.
	write("shout.yaml", "{apiVersion: fnfleet.dev/v1alpha1, kind: Function, metadata: {name: shout}, spec: {protocol: stdio, command: [tr, a-z, A-Z]}}")
	write("word", "hello")
	cmd := exec.Command(fnfleet, "dev", "--config", "shout.yaml", "--listen", grpcAddress, "--http", httpAddress)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, t.Output()
	dev := testkit.Start(t, cmd)
	testkit.Eventually(t, "dev is ready", func() bool { return exec.Command(fnfleet, "probe", "--http", httpAddress).Run() == nil })
	expect(run(t, dir, env, fnfleet, "run", "shout", "word", "--server", grpcAddress), "HELLO")

	page, err := http.Get("http://" + httpAddress)
	testkit.Check(t, err)
	defer func() { _ = page.Body.Close() }()
	expect(string(testkit.Must(io.ReadAll(page.Body))), "app.js")
	if code := dev.Stop(syscall.SIGINT); code != 0 {
		t.Errorf("dev exited with %d", code)
	}
}
