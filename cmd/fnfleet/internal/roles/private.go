package roles

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Private is a whole fleet that runs for the length of one command, with no port open for its API.
type Private struct {
	role    *role
	defined []*v1alpha1.Function
	// Flags are the flags of the roles that apply to it.
	Flags []cli.Flag
}

// NewPrivate returns a private fleet that has not started.
func NewPrivate() *Private {
	r := newRole(fleet.AllRoles)
	r.AllowCommands, r.DrainTimeout, r.Spares, r.Source.GenericPods = false, 0, 0, 0
	r.NoSchedules = true
	flags := slices.Concat(r.backendFlags(), r.sourceFlags(), []cli.Flag{r.configFlag(), r.folderFlag(), r.payloadFlag()})
	return &Private{role: r, Flags: flags}
}

// IsWanted reports whether a command line names a function or a flag that only a private fleet has.
func (p *Private) IsWanted(c *cli.Context, function string) bool {
	return isPath(function) || slices.ContainsFunc(p.Flags, func(f cli.Flag) bool { return cmdline.Typed(c, f.Names()[0]) })
}

func isPath(function string) bool {
	return filepath.IsAbs(function) || strings.HasPrefix(function, "./") || strings.HasPrefix(function, "../")
}

// define adds a KRM function that is a program of this machine. It runs in the working folder.
func (p *Private) define(command []string) (*v1alpha1.Function, error) {
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, cmdline.Usagef("cannot run %s: %w", command[0], errors.Unwrap(err)).WithFix("build it, or correct the path")
	}
	here, err := filepath.Abs(".")
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: command, WorkingDir: here}}
	f.Name = launch.NamePrefix(command[0])
	f.Spec.StartAhead = new(false) // there may be no further call
	f.Default()
	p.defined = append(p.defined, f)
	return f, err
}

// DefineExec adds the exec function of a Kptfile, and returns its name. As under kpt, it has the user's environment and five minutes.
func (p *Private) DefineExec(command []string) (string, error) {
	f, err := p.define(command)
	if err != nil {
		return "", err
	}
	// The name must differ from that of the same program with other arguments, and from any that an image field has.
	f.Name = fmt.Sprintf("%s.exec-%d", f.Name, len(p.defined))
	f.Spec.Timeout = &metav1.Duration{Duration: 5 * time.Minute}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		isListed := slices.ContainsFunc(f.Spec.Env, func(v v1alpha1.EnvVar) bool { return v.Name == name })
		if !isListed && len(validation.IsRelaxedEnvVarName(name)) == 0 {
			f.Spec.Env = append(f.Spec.Env, v1alpha1.EnvVar{Name: name, Value: strings.ToValidUTF8(value, "\uFFFD")})
		}
	}
	return f.Name, nil
}

// Call is [Private.Run] for one job. If spec names a binary by its path, that becomes a function.
func (p *Private) Call(c *cli.Context, spec *fnfleetv1.JobSpec, call func(*client.Client) error) error {
	if isPath(spec.GetFunction()) {
		f, err := p.define([]string{spec.GetFunction()})
		if err != nil {
			return err
		}
		spec.Function = f.Name
	}
	return p.Run(c, call)
}

// Run runs the fleet for as long as call does.
func (p *Private) Run(c *cli.Context, call func(*client.Client) error) error {
	r := p.role
	if err := r.resolve(c); err != nil {
		return err
	}
	r.Functions = append(r.Functions, p.defined...)
	listener := bufconn.Listen(1 << 20)
	r.GRPC = listener
	private, err := client.New("passthrough:///private", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))
	if err != nil {
		return err
	}

	// The fleet outlives an interrupted call, to cancel its job.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var called error
	err = fleet.Run(ctx, r.Options, func() {
		defer stop()
		defer func() { _ = private.Close() }()
		called = call(private)
	})
	return errors.Join(called, err)
}

// Settings takes the flags of every role, for a command that checks them and runs no role.
type Settings struct {
	role     *role
	roleName string
	Flags    []cli.Flag
}

// NewSettings returns the default settings. The help shows only the main flags.
func NewSettings() *Settings {
	s := &Settings{role: newRole(fleet.AllRoles), roleName: "all"}
	s.role.redis.url = defaultRedis
	s.Flags = append(cmdline.ShowOnly(s.role.flags(), "redis", "fleet", "backend", "config"),
		cmdline.Choice("for", &s.roleName, []string{"all", member.Dispatcher, member.Worker, member.Scheduler}, "check what the `ROLE` needs"))
	return s
}

// Resolve returns the options that the role would start with.
func (s *Settings) Resolve(c *cli.Context) (*fleet.Options, error) {
	r := s.role
	if s.roleName != "all" {
		r.Roles = fleet.Roles{
			Dispatcher: s.roleName == member.Dispatcher, Worker: s.roleName == member.Worker, Scheduler: s.roleName == member.Scheduler,
		}
	}
	return r.Options, r.resolve(c)
}
