// Command fnfleet runs functions on a fleet of workers. It is the fleet's three roles, and their client.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/builtin"
	"github.com/fnfleet/fnfleet/internal/fleet"
)

// agentCommand makes this binary its own agent, so that it works with no second one beside it.
const agentCommand = "agent"

func main() {
	builtin.ServeIfChild()
	if len(os.Args) > 1 && os.Args[1] == agentCommand {
		os.Exit(agent.Run(os.Args[2:]))
	}
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	app := newApp()
	args, err := flagsFirst(app, os.Args)
	if err == nil {
		err = app.RunContext(ctx, args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "fnfleet:", oneLine(err.Error()))
	}
	os.Exit(exitCode(err))
}

func newApp() *cli.App {
	app := &cli.App{
		Name:  "fnfleet",
		Usage: "run functions on a fleet of workers",
		Description: "Exit codes: 0 success, 1 the function failed, 2 wrong use, 3 the fleet failed or is out of reach.\n" +
			"Flags may follow arguments, and each has an FNFLEET_* variable.",
		Version: version(),
		Commands: []*cli.Command{
			runCommand(), submitCommand(), resultCommand(), cancelCommand(), retryCommand(),
			jobsCommand(), podsCommand(), functionsCommand(), statusCommand(), buildLogCommand(), deployCommand(), applyCommand(), deleteCommand(), convertCommand(),
			roleCommand("dev", "run all three roles in one process, by default on an embedded Redis", fleet.AllRoles),
			roleCommand("dispatcher", "accept jobs over gRPC and HTTP", fleet.Roles{Dispatcher: true}),
			roleCommand("worker", "run jobs on pods", fleet.Roles{Worker: true}),
			roleCommand("scheduler", "collect, warm up and recover pods and jobs", fleet.Roles{Scheduler: true}),
			keygenCommand(), tokenCommand(), probeCommand(),
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return usagef("unknown command %q; see fnfleet --help", c.Args().First())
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
	return usagef("%s; see %s --help", message, c.Command.HelpName)
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
