// Package cmdline is what all commands share: flags that check their values, arguments, help, tables and exit codes.
package cmdline

import (
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// The addresses of a dispatcher that is given none.
const (
	DefaultServer = "127.0.0.1:9445"
	DefaultHTTP   = "127.0.0.1:9444"
)

// In a flag's usage, a word in backquotes names its value in the help.

func variable(flag string) []string {
	return []string{"FNFLEET_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

// Typed reports whether a flag is on the command line, where IsSet also counts its variable.
func Typed(c *cli.Context, name string) bool { return c.IsSet(name) && AmongArguments(name) }

// AmongArguments is [Typed] for a flag that is known to be set.
func AmongArguments(name string) bool {
	return slices.ContainsFunc(os.Args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "--"+name || flag == "-"+name
	})
}

// Text takes any text.
func Text(name string, to *string, usage string, aliases ...string) cli.Flag {
	return &cli.StringFlag{Name: name, Aliases: aliases, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name)}
}

// Bool takes no value.
func Bool(name string, to *bool, usage string, aliases ...string) *cli.BoolFlag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name), DisableDefaultText: !*to}
}

// List may be repeated, and takes values with commas between them.
func List(name string, to *[]string, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, EnvVars: variable(name), Action: func(_ *cli.Context, values []string) error {
		*to = strings.Fields(strings.Join(values, " "))
		return nil
	}}
}

// Under gives flags a heading in the help.
func Under(heading string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		category, _ := appearance(flag)
		*category = heading
	}
	return flags
}

// ShowOnly keeps all flags but the named ones out of the help.
func ShowOnly(flags []cli.Flag, names ...string) []cli.Flag {
	for _, flag := range flags {
		category, hidden := appearance(flag)
		*category, *hidden = "", !slices.Contains(names, flag.Names()[0])
	}
	return flags
}

func appearance(flag cli.Flag) (category *string, hidden *bool) {
	switch f := flag.(type) {
	case *cli.StringFlag:
		return &f.Category, &f.Hidden
	case *cli.StringSliceFlag:
		return &f.Category, &f.Hidden
	case *cli.BoolFlag:
		return &f.Category, &f.Hidden
	default:
		return &flag.(*cli.GenericFlag).Category, &flag.(*cli.GenericFlag).Hidden
	}
}
