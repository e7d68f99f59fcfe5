// Command fnfleet runs functions on a fleet of workers. It is each of the fleet's three roles, and their client. This package only
// puts the commands together and reports their errors; they are in the packages calls and roles.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"github.com/xrash/smetrics"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/calls"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/complete"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/roles"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func main() {
	builtin.ServeIfChild()
	if len(os.Args) > 1 && os.Args[1] == roles.AgentCommand {
		os.Exit(agent.Run(os.Args[2:]))
	}
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	if len(os.Args) > 1 && os.Args[1] == complete.Word {
		complete.Answer(ctx, newApp, os.Args[2:], os.Stdout)
		return
	}
	err := run(ctx, newApp(), os.Args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "fnfleet:", cmdline.OneLine(err.Error()))
	}
	os.Exit(problem.ExitCode(err))
}

func run(ctx context.Context, app *cli.App, argv []string) error {
	args, err := cmdline.FlagsFirst(app, argv)
	if err == nil {
		err = app.RunContext(ctx, args)
	}
	if _, ok := errors.AsType[cli.ExitCoder](err); ok && problem.ReasonOf(err) == problem.Unknown {
		return cmdline.Usage(err) // urfave/cli's own error, such as for help on an unknown command
	}
	return err
}

func newApp() *cli.App {
	app := &cli.App{
		Name:  "fnfleet",
		Usage: "run functions on a fleet of workers",
		Description: cmdline.Help("Exit codes: 0 success, 1 the function failed, 2 wrong use, 3 the fleet failed or is out of reach.\n"+
			"Flags may follow arguments, and each has an FNFLEET_* variable.",
			"fnfleet run set-namespace ./package -- namespace=shop", "fnfleet dev"),
		Version:  version.Get(),
		Commands: slices.Concat(calls.Commands(), roles.Commands(), []*cli.Command{complete.Command()}),
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				names := view.All(c.App.VisibleCommands(), func(command *cli.Command) string { return command.Name })
				return cmdline.Usagef("unknown command %q", c.Args().First()).WithFix("%ssee fnfleet --help", suggest(c.Args().First(), names))
			}
			return cli.ShowAppHelp(c)
		},
		OnUsageError:   explainFlagError,
		ExitErrHandler: func(*cli.Context, error) {}, // main reports errors
	}
	for _, command := range app.Commands {
		command.OnUsageError = explainFlagError
		command.HideHelpCommand = true // "help" is a fine name for a function
	}
	return app
}

// flagErrors is the one table of package flag's errors, which it reports only as text. Each row that matches rewords the message.
var flagErrors = []struct {
	pattern *regexp.Regexp
	wording string
}{
	{regexp.MustCompile(`^flag provided but not defined: `), unknownFlag},
	{regexp.MustCompile(`flag -(\w[\w-]+)`), "flag --$1"}, // it writes a long name with one dash
}

const unknownFlag = "unknown flag "

func explainFlagError(c *cli.Context, err error, _ bool) error {
	message, hint := err.Error(), ""
	for _, row := range flagErrors {
		message = row.pattern.ReplaceAllString(message, row.wording)
	}
	if typed, unknown := strings.CutPrefix(message, unknownFlag); unknown {
		hint = suggest(typed, view.All(c.Command.VisibleFlags(), func(flag cli.Flag) string { return "--" + flag.Names()[0] }))
	}
	return cmdline.Usagef("%s", message).WithFix("%ssee %s --help", hint, c.Command.HelpName)
}

// suggest returns the beginning of a fix that names the nearest word, if what was typed is within two edits of one.
func suggest(typed string, words []string) (hint string) {
	edits := min(3, len(strings.TrimLeft(typed, "-"))-1)
	for _, word := range words {
		if n := smetrics.WagnerFischer(typed, word, 1, 1, 1); n < edits {
			hint, edits = "write "+word+", or ", n
		}
	}
	return hint
}
