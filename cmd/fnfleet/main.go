// Command fnfleet runs functions on a fleet of workers. It is the fleet's three roles, and their client.
package main

import (
	"context"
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
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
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
	app := newApp()
	args, err := cmdline.FlagsFirst(app, os.Args)
	if err == nil {
		err = app.RunContext(ctx, args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fnfleet:", cmdline.OneLine(err.Error()))
	}
	os.Exit(cmdline.ExitCode(err))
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
				var names []string
				for _, command := range c.App.VisibleCommands() {
					names = append(names, command.Name)
				}
				return cmdline.Usagef("unknown command %q; %ssee fnfleet --help", c.Args().First(), suggest(c.Args().First(), names))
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

// longFlag finds a name that package flag has written with one dash.
var longFlag = regexp.MustCompile(`flag -(\w[\w-]+)`)

func explainFlagError(c *cli.Context, err error, _ bool) error {
	message := strings.Replace(err.Error(), "flag provided but not defined:", "unknown flag", 1)
	message = longFlag.ReplaceAllString(message, "flag --$1")
	var hint string
	if typed, unknown := strings.CutPrefix(message, "unknown flag "); unknown {
		var names []string
		for _, flag := range c.Command.VisibleFlags() {
			names = append(names, "--"+flag.Names()[0])
		}
		hint = suggest(typed, names)
	}
	return cmdline.Usagef("%s; %ssee %s --help", message, hint, c.Command.HelpName)
}

// suggest names the word that a slip or two would make into the typed one, if there is any.
func suggest(typed string, words []string) (hint string) {
	slips := min(3, len(strings.TrimLeft(typed, "-"))-1)
	for _, word := range words {
		if n := smetrics.WagnerFischer(typed, word, 1, 1, 1); n < slips {
			hint, slips = "write "+word+", or ", n
		}
	}
	return hint
}
