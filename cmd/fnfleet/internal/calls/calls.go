// Package calls holds the commands that call a fleet.
package calls

import (
	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/platform/tracing"
)

// Commands returns them, in the order of the help.
func Commands() []*cli.Command {
	commands := []*cli.Command{
		runCommand(), submitCommand(), resultCommand(), logsCommand(), cancelCommand(), retryCommand(),
		statusCommand(), functionsCommand(), jobsCommand(), describeCommand(), podsCommand(), workersCommand(), buildLogCommand(),
		applyCommand(), deployCommand(), deleteCommand(), pauseCommand(), resumeCommand(), convertCommand(),
		doctorCommand(), versionCommand(),
	}
	for _, command := range commands {
		// Calls continue the trace of the program that runs this one, such as a step of a pipeline.
		command.Before = func(c *cli.Context) error {
			c.Context = tracing.FromEnvironment(c.Context)
			return nil
		}
	}
	return commands
}
