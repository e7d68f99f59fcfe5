package calls

import (
	"bytes"
	"slices"

	"github.com/urfave/cli/v2"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/roles"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func runCommand() *cli.Command {
	var (
		job     jobFlags
		server  = &remote{}
		private = roles.NewPrivate()
	)
	return &cli.Command{
		Name:      "run",
		Category:  cmdline.RunFunctions,
		Usage:     "evaluate a function and wait for it",
		ArgsUsage: "FUNCTION [DIR|FILE] [-- key=value ...]",
		Description: cmdline.Help("With DIR, the package there is updated in place, and only if the function succeeds. Otherwise\n"+
			"FILE or standard input goes in, and the output is printed.\n\n"+
			"With no --server, a private fleet runs for this one call. FUNCTION may then be the path of a\n"+
			"KRM function's binary, such as ./set-team, and with --backend docker any image.", "fnfleet run set-namespace ./package -- namespace=shop", "echo hello | fnfleet run shout --server 127.0.0.1:9445"),
		Flags: slices.Concat(job.flags(), server.serverFlags(), private.Flags),
		Action: func(c *cli.Context) error {
			request, err := job.parse(c, 2)
			if err != nil {
				return err
			}
			spec, pkg, err := job.spec(c, request, request.paths[0])
			if err != nil {
				return err
			}
			var resp *fnfleetv1.RunResponse
			run := func(fleet *client.Client) (err error) {
				resp, err = fleet.API().Run(c.Context, &fnfleetv1.RunRequest{Spec: spec})
				return err
			}
			// What was typed counts for more than a variable, which may be meant for other commands.
			wantsPrivate := private.IsWanted(c, spec.GetFunction())
			switch {
			case server.server == "" || wantsPrivate && !cmdline.Typed(c, "server"):
				err = private.Call(c, spec, func(fleet *client.Client) error { return explainPrivate(run(fleet)) })
			case wantsPrivate:
				err = cmdline.Usagef("--config, --functions, --max-payload, --backend with its flags, and a function's path are for a private fleet; drop --server, or define the function there with fnfleet apply")
			default:
				err = server.call(run)
			}
			if err != nil {
				return err
			}
			if pkg == nil && calledByKpt(spec.GetInput()) {
				resp.GetJob().Results = nil // kpt prints the results in the output, and standard error too
			}
			return deliver(c, resp.GetJob(), resp.GetOutput(), pkg)
		},
	}
}

// calledByKpt reports whether input is what kpt sends to an exec function. kpt sets no variable, but only it
// sends both of these annotations: kustomize, which shows no results itself, lacks the first, and the output of
// "kpt fn source" or "kpt fn eval -o stdout" in a pipe lacks the second.
func calledByKpt(input []byte) bool {
	return bytes.Contains(input, []byte(kioutil.SeqIndentAnnotation)) && bytes.Contains(input, []byte(kioutil.IdAnnotation))
}

func explainPrivate(err error) error {
	if problem.ReasonOf(err) == problem.NotFound {
		return problem.From(err).WithFix("add --server to call a running fleet, define it with --config, run an image with --backend docker, or begin a binary's path with ./")
	}
	return explainStatus("the private fleet", err)
}
