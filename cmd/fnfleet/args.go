package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagsFirst moves a command's flags ahead of its arguments, where urfave/cli expects them. A "--" and
// all after it stay among the arguments.
func flagsFirst(app *cli.App, argv []string) ([]string, error) {
	takesValue := map[string]bool{}
	for _, command := range app.Commands {
		for _, flag := range command.Flags {
			for _, name := range flag.Names() {
				takesValue[name] = flag.(cli.DocGenerationFlag).TakesValue()
			}
		}
	}

	var flags, words []string
	for i := 1; i < len(argv); i++ {
		switch arg := argv[i]; {
		case arg == "--":
			words = append(words, argv[i:]...)
			i = len(argv)
		case arg == "-" || !strings.HasPrefix(arg, "-"):
			words = append(words, arg)
		case !takesValue[strings.TrimLeft(arg, "-")]:
			flags = append(flags, arg)
		case i+1 == len(argv):
			return nil, usagef("%s needs a value", arg)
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

// refuseRepeatedPaths covers the flags that look as if they add up, where only the last would count.
func refuseRepeatedPaths(flags []string) error {
	canonical := map[string]string{"config": "--config", "fn-config": "--fn-config", "f": "-f", "filename": "-f"}
	seen := map[string]bool{}
	for _, flag := range flags {
		name, _, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		if name = canonical[name]; name != "" && strings.HasPrefix(flag, "-") {
			if seen[name] {
				return usagef("%s is given twice and takes one path; put the files into one, or definitions into one folder", name)
			}
			seen[name] = true
		}
	}
	return nil
}

// arguments returns a command's arguments, if there are from least to most.
func arguments(c *cli.Context, args []string, least, most int) ([]string, error) {
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	switch {
	case len(args) < least:
		return nil, usagef("an argument is missing; usage: %s", usage)
	case len(args) > most:
		return nil, usagef("unexpected argument %q; usage: %s", args[most], usage)
	}
	return args, nil
}

// splitAtDashes parts a command's arguments from the words after "--".
func splitAtDashes(c *cli.Context) (args, rest []string) {
	args = c.Args().Slice()
	if i := slices.Index(args, "--"); i >= 0 {
		return args[:i], args[i+1:]
	}
	return args, nil
}
