package roles

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Private is a whole fleet that runs for the length of one call, with no port open for its API.
type Private struct {
	role *role
	// Flags are the flags of the roles that apply to it.
	Flags []cli.Flag
}

// NewPrivate returns a private fleet that has not started.
func NewPrivate() *Private {
	r := newRole(fleet.AllRoles)
	r.AllowCommands, r.DrainTimeout, r.Spares, r.Source.GenericPods = false, 0, 0, 0
	return &Private{r, slices.Concat(r.backendFlags(), r.sourceFlags(), []cli.Flag{r.configFlag(), r.folderFlag(), r.payloadFlag()})}
}

// IsWanted reports whether a command line names a function or a flag that only a private fleet has.
func (p *Private) IsWanted(c *cli.Context, function string) bool {
	return isPath(function) || slices.ContainsFunc(p.Flags, func(f cli.Flag) bool { return cmdline.Typed(c, f.Names()[0]) })
}

func isPath(function string) bool {
	return filepath.IsAbs(function) || strings.HasPrefix(function, "./") || strings.HasPrefix(function, "../")
}

// functionAt defines the KRM function whose binary is at path.
func functionAt(path string) (*v1alpha1.Function, error) {
	if _, err := exec.LookPath(path); err != nil {
		return nil, cmdline.Usagef("cannot run %s: %w", path, errors.Unwrap(err)).WithFix("build it, or correct the path")
	}
	here, err := filepath.Abs(".")
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: []string{path}, WorkingDir: here}}
	f.Name = launch.NamePrefix(path)
	f.Spec.StartAhead = new(false) // there is only one call
	f.Default()
	return f, err
}

// Call runs the fleet for as long as call does. If spec names a binary by its path, that becomes a function.
func (p *Private) Call(c *cli.Context, spec *fnfleetv1.JobSpec, call func(*client.Client) error) error {
	r := p.role
	if err := r.resolve(c); err != nil {
		return err
	}
	if isPath(spec.GetFunction()) {
		f, err := functionAt(spec.GetFunction())
		if err != nil {
			return err
		}
		r.Functions, spec.Function = []*v1alpha1.Function{f}, f.Name
	}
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
