package cmdline

import "strings"

// The headings of commands in the help.
const (
	RunFunctions    = "Run functions"
	DefineFunctions = "Define functions"
	LookAtFleet     = "Look at a fleet"
	RunFleet        = "Run a fleet"
)

// Help returns a command's description: text, which may be empty, and then command lines.
func Help(text string, examples ...string) string {
	return strings.TrimSpace(text + "\n\nExamples:\n  " + strings.Join(examples, "\n  "))
}
