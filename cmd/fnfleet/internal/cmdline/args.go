package cmdline

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// FlagsFirst moves a command's flags ahead of its arguments, where urfave/cli expects them. A "--" and
// all after it stay among the arguments.
func FlagsFirst(app *cli.App, argv []string) ([]string, error) {
	commands := app.Commands // until a word names one
	var flags, words []string
	for i := 1; i < len(argv); i++ {
		switch arg := argv[i]; {
		case arg == "--":
			words = append(words, argv[i:]...)
			i = len(argv)
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			if words = append(words, arg); len(words) == 1 && app.Command(arg) != nil {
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

// refuseRepeatedPaths covers the flags that look as if they add up, where only the last would count.
func refuseRepeatedPaths(flags []string) error {
	canonical := map[string]string{"config": "--config", "fn-config": "--fn-config", "f": "-f", "filename": "-f"}
	seen := map[string]bool{}
	for _, flag := range flags {
		name, _, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		if name = canonical[name]; name != "" && strings.HasPrefix(flag, "-") {
			if seen[name] {
				return Usagef("%s is given twice and takes one path; put the files into one, or definitions into one folder", name)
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
		return nil, Usagef("an argument is missing; usage: %s", usage)
	case len(args) > 0 && most == 0 && FindFlag("--function", c.Command) != nil:
		return nil, Usagef("unexpected argument %q; to pick a function, write --function %[1]s", args[0])
	case len(args) > most:
		return nil, Usagef("unexpected argument %q; usage: %s", args[most], usage)
	}
	return args, nil
}

// SplitAtDashes parts a command's arguments from the words after "--".
func SplitAtDashes(c *cli.Context) (args, rest []string) {
	args = c.Args().Slice()
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i+1:]
	}
	return args, nil
}
