package roles

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
)

// runnerFlags holds those flags of kpt Porch's function runner that resolveRunner has yet to turn into options.
type runnerFlags struct {
	port                             int
	disabled                         []string
	folder, podNamespace             string
	scanInterval                     time.Duration
	privateRegistries, privateTLS    bool
	authFile, authSecret, tlsSecrets string
}

func defaultRunnerFlags() runnerFlags {
	return runnerFlags{ //nolint:gosec // names, not credentials
		port: 9445, folder: "./functions",
		authFile: "/var/tmp/config-secret/.dockerconfigjson", authSecret: "auth-secret", tlsSecrets: "/var/tmp/tls-secret/",
	}
}

// imageLimitFlags are the runner's limits. If any is given, they apply to every image.
var imageLimitFlags = []string{"pod-ttl", "max-waitlist-length", "max-parallel-pods-per-function", "max-grpc-retries"}

func (r *role) folderFlag() cli.Flag {
	return cmdline.Text("functions", &r.runner.folder, "the `DIR` on the workers that holds the binaries of FunctionConfigs")
}

// porchFlags are the same for every role, so that all can be given the runner's arguments.
func (r *role) porchFlags() []cli.Flag {
	f, runner := &r.runner, r.Porch.Runner
	return cmdline.Under("In place of Porch's function runner",
		cmdline.Text("porch-listen", &r.porchListen, "dispatcher: also serve only Porch's protocol on `ADDR`, in plaintext and to anyone"),
		cmdline.Number("port", &f.port, 0, 65535,
			"the `PORT` of --porch-listen, or else of --listen, which with --insecure is then on all interfaces by default"),
		cmdline.List("disable-runtimes", &f.disabled, "do not use the `RUNTIME`: exec for FunctionConfigs' binaries, or pod for images"),
		r.folderFlag(),
		cmdline.Bool("warm-up-pod-cache", &runner.WarmUp, "start a pod for the first pod tag of each FunctionConfig"),
		cmdline.Text("pod-namespace", &f.podNamespace,
			"take the runner's place, for the pods, FunctionConfigs and base-pod-template of the namespace `NAME`"),
		cmdline.Duration("pod-ttl", &runner.TimeToLive, 0, "the `DURATION` for which an image's pod may go unused"),
		cmdline.Duration("scan-interval", &f.scanInterval, 10*time.Millisecond, "look for idle pods at least every `DURATION`"),
		cmdline.Number("max-request-body-size", &r.Porch.MaxMessage, 0, fleet.MaxWhole,
			"the `BYTES` that a request or a response of Porch's may have; 0 leaves it to --max-payload"),
		cmdline.Number("max-waitlist-length", &runner.QueueLength, 0, 1000,
			"the `NUMBER` of calls that an image's pod takes before another is started"),
		cmdline.Number("max-parallel-pods-per-function", &runner.MaxPods, 0, 1000, "the `NUMBER` of pods that an image may have"),
		cmdline.Number("max-grpc-retries", &runner.Retries, 0, 99, "the `NUMBER` of further attempts after a pod is lost"),
		cmdline.Bool("enable-private-registries", &f.privateRegistries,
			"look images up, and pull them, with the credentials at --registry-auth-secret-path"),
		cmdline.Text("registry-auth-secret-path", &f.authFile, "the `PATH` of a Docker config"),
		cmdline.Text("registry-auth-secret-name", &f.authSecret, "the `NAME` of the Secret that schedulers copy that Docker config to"),
		cmdline.Bool("enable-private-registries-tls", &f.privateTLS, "with --enable-private-registries, also trust the CA in --tls-secret-path"),
		cmdline.Text("tls-secret-path", &f.tlsSecrets, "the `DIR` with ca.crt or ca.pem"),
	)
}

// resolveRunner turns the runner's flags and variables into the fleet's options. Where the fleet's own flag is given too, that wins.
func (r *role) resolveRunner(c *cli.Context) (err error) {
	f, runner, defaults := &r.runner, r.Porch.Runner, functionconfig.DefaultRunner()
	for _, runtime := range f.disabled {
		if runtime != "exec" && runtime != "pod" {
			return cmdline.Usagef("--disable-runtimes has %q", runtime).WithFix("use exec, pod or both")
		}
	}
	if r.NoImages = slices.Contains(f.disabled, "pod"); r.NoImages {
		r.Spares = 0
	}
	runner.Names, runner.Binaries = r.Images, !slices.Contains(f.disabled, "exec")
	if runner.Folder, err = filepath.Abs(f.folder); err != nil {
		return cmdline.Usagef("%w", err).WithFix("correct --functions")
	}
	// Porch's runner takes 0 to mean the default.
	runner.MaxPods, runner.QueueLength = cmp.Or(runner.MaxPods, defaults.MaxPods), cmp.Or(runner.QueueLength, defaults.QueueLength)
	runner.Retries = cmp.Or(runner.Retries, defaults.Retries)
	if slices.ContainsFunc(imageLimitFlags, c.IsSet) {
		r.Functions = append(r.Functions, runner.Profile())
	}

	r.Tick = min(r.Tick, cmp.Or(f.scanInterval, r.Tick))
	if !c.IsSet("max-payload") {
		r.MaxPayload = max(r.MaxPayload, int64(r.Porch.MaxMessage))
	}
	address, flag := &r.listen, "listen"
	if r.porchListen != "" {
		address, flag = &r.porchListen, "porch-listen"
	}
	if host, _, err := net.SplitHostPort(*address); err == nil && c.IsSet("port") {
		if r.insecure && !c.IsSet(flag) {
			host = ""
		}
		*address = net.JoinHostPort(host, strconv.Itoa(f.port))
	}
	if err := r.resolvePodNamespace(c); err != nil {
		return err
	}
	if wrapper := os.Getenv("WRAPPER_SERVER_IMAGE"); r.AgentImage == "" && wrapper != "" && r.Backend == fleet.BackendKubernetes {
		r.AgentImage = wrapper
		r.Log.Warn("pods get their agent from WRAPPER_SERVER_IMAGE, which must be fnfleet's image and not Porch's", "image", wrapper)
	}
	return r.resolvePrivateRegistries()
}

func (r *role) resolvePodNamespace(c *cli.Context) error {
	name, k := r.runner.podNamespace, &r.Kubernetes
	switch {
	case name == "":
	case r.Backend != fleet.BackendKubernetes:
		r.Log.Warn("no FunctionConfig is read from a cluster; add --backend kubernetes, or give files with --config", "pod-namespace", name)
	case k.Namespace != "" && k.Namespace != name:
		return cmdline.Usagef("--pod-namespace is %s and --namespace is %s", name, k.Namespace).WithFix("give only one")
	default:
		r.Porch.InPlace, k.Namespace, k.ImageUser = true, name, true
		if !c.IsSet("pod-template") {
			k.PodTemplate = "base-pod-template"
		}
	}
	return nil
}

func (r *role) resolvePrivateRegistries() error {
	f := &r.runner
	if !f.privateRegistries {
		return nil
	}
	if _, err := os.Stat(f.authFile); err != nil {
		return cmdline.Usagef("--enable-private-registries needs a Docker config: %w", err).
			WithFix("mount one, or correct --registry-auth-secret-path")
	}
	r.registries.DockerConfig = cmp.Or(r.registries.DockerConfig, f.authFile)
	r.Porch.AuthFile, r.Porch.AuthSecret = f.authFile, f.authSecret
	r.Kubernetes.PullSecrets = append(r.Kubernetes.PullSecrets, f.authSecret)
	if !f.privateTLS {
		return nil
	}
	for _, name := range []string{"ca.crt", "ca.pem"} {
		if _, err := os.Stat(filepath.Join(f.tlsSecrets, name)); err == nil {
			r.registries.CAFile = cmp.Or(r.registries.CAFile, filepath.Join(f.tlsSecrets, name))
			return nil
		}
	}
	return cmdline.Usagef("--enable-private-registries-tls finds no ca.crt or ca.pem in %s", f.tlsSecrets).
		WithFix("mount one, or correct --tls-secret-path")
}
