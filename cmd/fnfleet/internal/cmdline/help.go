package cmdline

import "strings"

// The headings of commands in the help.
const (
	RunFunctions    = "Run functions"
	DefineFunctions = "Define functions"
	LookAtFleet     = "Look at a fleet"
	RunFleet        = "Run a fleet"
)

const examplesHeading, exampleIndent = "Examples:\n", "  "

// Help returns a command's description: text, which may be empty, and then command lines.
func Help(text string, examples ...string) string {
	return strings.TrimSpace(text + "\n\n" + examplesHeading + exampleIndent + strings.Join(examples, "\n"+exampleIndent))
}

// SplitHelp is the inverse of [Help].
func SplitHelp(description string) (text string, examples []string) {
	text, rest, _ := strings.Cut(description, examplesHeading)
	for line := range strings.Lines(rest) {
		examples = append(examples, strings.TrimSpace(line))
	}
	return strings.TrimSpace(text), examples
}
