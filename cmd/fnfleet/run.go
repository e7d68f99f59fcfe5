package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/krm/folder"
	"github.com/fnfleet/fnfleet/internal/pods"
	"github.com/fnfleet/fnfleet/internal/view"
)

const jobArgs = "FUNCTION [DIR|FILE] [-- key=value ...]"

func runCommand() *cli.Command {
	var (
		job     jobFlags
		server  = &remote{}
		private = newRole(fleet.AllRoles)
	)
	private.AllowCommands, private.DrainTimeout, private.Spares, private.Source.GenericPods = false, 0, 0, 0
	privateFlags := slices.Concat(private.backendFlags(), private.sourceFlags(), []cli.Flag{private.configFlag(), private.folderFlag(), private.payloadFlag()})
	return &cli.Command{
		Name:      "run",
		Category:  "Run functions",
		Usage:     "evaluate a function and wait for it",
		ArgsUsage: jobArgs,
		Description: "With DIR, the package there is updated in place, and only if the function succeeds. Otherwise\n" +
			"FILE or standard input goes in, and the output is printed.\n\n" +
			"With no --server, a private fleet runs for this one call. FUNCTION may then be the path of a\n" +
			"KRM function's binary, such as ./set-team, and with --backend docker any image.\n\n" +
			"Example: fnfleet run set-namespace ./package -- namespace=shop",
		Flags: slices.Concat(job.flags(), server.serverFlags(), privateFlags),
		Action: func(c *cli.Context) error {
			spec, pkg, err := job.spec(c)
			if err != nil {
				return err
			}
			var resp *fnfleetv1.RunResponse
			run := func(fleet *client.Client) (err error) {
				resp, err = fleet.API().Run(c.Context, &fnfleetv1.RunRequest{Spec: spec})
				return err
			}
			// What was typed counts for more than a variable, which may be meant for other commands.
			wantsPrivate := isPath(spec.GetFunction()) || slices.ContainsFunc(privateFlags, func(f cli.Flag) bool { return typed(c, f.Names()[0]) })
			switch {
			case server.server == "" || wantsPrivate && !typed(c, "server"):
				err = private.callOnce(c, spec, run)
			case wantsPrivate:
				err = usagef("--config, --functions, --max-payload, --backend with its flags, and a function's path are for a private fleet; drop --server, or define the function there with fnfleet apply")
			default:
				err = server.call(run)
			}
			if err != nil {
				return err
			}
			return deliver(c, resp.GetJob(), resp.GetOutput(), pkg)
		},
	}
}

func isPath(function string) bool {
	return filepath.IsAbs(function) || strings.HasPrefix(function, "./") || strings.HasPrefix(function, "../")
}

// functionAt defines the KRM function whose binary is at path.
func functionAt(path string) (*v1alpha1.Function, error) {
	if _, err := exec.LookPath(path); err != nil {
		return nil, usagef("cannot run %s: %w; build it, or correct the path", path, errors.Unwrap(err))
	}
	here, err := filepath.Abs(".")
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Command: []string{path}, WorkingDir: here}}
	f.Name = pods.Stem(path)
	f.Spec.StartAhead = new(false) // there is no later call to be ahead of
	f.Default()
	return f, err
}

// callOnce runs a whole fleet for the length of one call, with no port open for its API.
func (r *role) callOnce(c *cli.Context, spec *fnfleetv1.JobSpec, call func(*client.Client) error) error {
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
	ctx, stop := context.WithCancel(context.WithoutCancel(c.Context))
	defer stop()
	var called error
	err = fleet.Run(ctx, r.Options, func() {
		defer stop()
		defer func() { _ = private.Close() }()
		called = call(private)
	})
	if status.Code(called) == codes.NotFound && fnfleetv1.RefusalOf(called) == "" {
		cause, _, _ := strings.Cut(status.Convert(called).Message(), "; ")
		return usagef("%s; add --server to call a running fleet, define it with --config, run an image with --backend docker, or begin a binary's path with ./", cause)
	}
	called = explainStatus("the private fleet", called)
	return errors.Join(called, err)
}

// deliver hands a job that has ended to the user: the function's log and results on standard error,
// and its output on standard output or, if it succeeded, in the package.
func deliver(c *cli.Context, job *fnfleetv1.Job, output []byte, pkg *folder.Package) error {
	reportOn(c, job)
	failure := jobFailure(job)
	if pkg == nil {
		if job.GetError().GetReason() == fnfleetv1.ReasonInvalidOutput {
			return failure
		}
		_, err := c.App.Writer.Write(output)
		return cmp.Or(failure, err)
	}
	if failure != nil {
		return fmt.Errorf("%w; no file was changed", failure)
	}

	changes, err := pkg.Write(output)
	for _, change := range changes {
		_, _ = fmt.Fprintln(c.App.Writer, change.Kind, oneLine(change.Path))
	}
	if err != nil {
		return exitError{err, exitFunction}
	}
	if len(changes) == 0 {
		_, _ = fmt.Fprintln(c.App.Writer, "no file changed")
	}
	return nil
}

func reportOn(c *cli.Context, job *fnfleetv1.Job) {
	log := string(job.GetLog())
	if log != "" && !strings.HasSuffix(log, "\n") {
		log += "\n"
	}
	_, _ = fmt.Fprint(c.App.ErrWriter, log)
	for _, result := range job.GetResults() {
		_, _ = fmt.Fprintln(c.App.ErrWriter, view.Result(result))
	}
}
