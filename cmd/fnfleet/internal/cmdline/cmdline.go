// Package cmdline is what all commands share: flags that check their values, arguments, help, tables and errors of usage. It holds no
// command, and leaves exit codes to package problem.
package cmdline

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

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

// FlagsFirst moves a command's flags ahead of its arguments, where urfave/cli expects them. A "--" and
// all after it stay among the arguments.
func FlagsFirst(app *cli.App, argv []string) ([]string, error) {
	commands := app.Commands // a flag ahead of the command's name may be any command's
	var flags, words []string
	for i := 1; i < len(argv); i++ {
		switch arg := argv[i]; {
		case arg == "--":
			words = append(words, argv[i:]...)
			i = len(argv)
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
			if len(words) == 1 && app.Command(arg) != nil {
				commands = []*cli.Command{app.Command(arg)}
			}
		case arg == "-ojson": // as kubectl takes it
			flags = append(flags, "-o=json")
		case !slices.ContainsFunc(commands, func(c *cli.Command) bool { return TakesValue(FindFlag(arg, c)) }):
			flags = append(flags, arg)
		case i+1 == len(argv):
			return nil, Usagef("%s needs a value", arg)
		default:
			flags = append(flags, arg, argv[i+1])
			i++
		}
	}
	if err := refuseRepeatedPaths(flags); err != nil {
		return nil, err
	}
	switch {
	case len(words) == 0:
		return argv, nil
	case app.Command(words[0]) == nil:
		return slices.Concat(argv[:1], words), nil
	}
	return slices.Concat(argv[:1], words[:1], flags, []string{"--"}, words[1:]), nil
}

// FindFlag returns the flag of a command that a word names, or nil.
func FindFlag(word string, command *cli.Command) cli.Flag {
	for _, flag := range command.Flags {
		if strings.HasPrefix(word, "-") && slices.Contains(flag.Names(), strings.TrimLeft(word, "-")) {
			return flag
		}
	}
	return nil
}

// TakesValue reports whether the word after a flag, which may be nil, is its value.
func TakesValue(flag cli.Flag) bool { return flag != nil && flag.(cli.DocGenerationFlag).TakesValue() }

// refuseRepeatedPaths fails if a flag that takes one path is given twice. The paths would seem to add up, but only the last would
// count.
func refuseRepeatedPaths(flags []string) error {
	canonical := map[string]string{"config": "--config", "fn-config": "--fn-config", "f": "-f", "filename": "-f"}
	seen := map[string]bool{}
	for _, flag := range flags {
		name, _, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		if name = canonical[name]; name != "" && strings.HasPrefix(flag, "-") {
			if seen[name] {
				return Usagef("%s is given twice and takes one path", name).
					WithFix("put the files into one, or definitions into one folder")
			}
			seen[name] = true
		}
	}
	return nil
}

// Arguments returns a command's arguments, if there are from least to most.
func Arguments(c *cli.Context, args []string, least, most int) ([]string, error) {
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	switch {
	case len(args) < least:
		return nil, Usagef("an argument is missing").WithFix("usage: %s", usage)
	case len(args) > 0 && most == 0 && FindFlag("--function", c.Command) != nil:
		return nil, Usagef("unexpected argument %q", args[0]).WithFix("to pick a function, write --function %s", args[0])
	case len(args) > most:
		return nil, Usagef("unexpected argument %q", args[most]).WithFix("usage: %s", usage)
	}
	return args, nil
}

// SplitAtDashes separates a command's arguments from the words after "--".
func SplitAtDashes(c *cli.Context) (args, rest []string) {
	args = c.Args().Slice()
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i+1:]
	}
	return args, nil
}

// Usagef returns an error of usage: one that the user caused, and can fix.
func Usagef(format string, args ...any) *problem.Error {
	return problem.Errorf(problem.InvalidArgument, format, args...)
}

// Usage marks an error, if there is one, as the user's to fix.
func Usage(err error) error { return problem.Wrap(problem.InvalidArgument, err) }

// OneLine replaces control characters with spaces. That also keeps text from a function from sending commands to the terminal.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

// Output is the value of -o.
type Output string

// Flag returns the flag -o, which sets o.
func (o *Output) Flag() cli.Flag {
	*o = "text"
	return Choice("output", (*string)(o), []string{"text", "json"}, "the `FORMAT`", "o")
}

// IsJSON reports whether the user asked for JSON.
func (o *Output) IsJSON() bool { return *o == "json" }

// Show prints value as JSON if that was asked for, and otherwise rows as a table.
func (o *Output) Show(c *cli.Context, value any, rows ...[]any) error {
	if o.IsJSON() {
		return PrintJSON(c.App.Writer, value, "  ")
	}
	return new(Table).Print(c.App.Writer, rows...)
}

// PrintJSON prints a value, which with no indent takes one line.
func PrintJSON(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table lines rows up. Unlike a tabwriter, it keeps its widths for the rows of a watch that come later.
type Table struct{ widths []int }

// Print prints rows. The last cell of each sets no width.
func (t *Table) Print(w io.Writer, rows ...[]any) error {
	const gap = 3
	texts := make([][]string, len(rows))
	for i, row := range rows {
		for column, cell := range row {
			text := OneLine(fmt.Sprint(cell))
			texts[i] = append(texts[i], text)
			if column == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			if column < len(row)-1 {
				t.widths[column] = max(t.widths[column], utf8.RuneCountInString(text))
			}
		}
	}
	var out []byte
	for _, row := range texts {
		var line []byte
		for column, text := range row {
			line = fmt.Appendf(line, "%-*s", t.widths[column]+gap, text)
		}
		out = append(append(out, strings.TrimRight(string(line), " ")...), '\n')
	}
	_, err := w.Write(out)
	return err
}

// Notef prints one line on standard error, beside the command's output.
func Notef(c *cli.Context, format string, args ...any) {
	_, _ = fmt.Fprintln(c.App.ErrWriter, OneLine(fmt.Sprintf(format, args...)))
}
