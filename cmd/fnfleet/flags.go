package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
)

// In a flag's usage, a word in backquotes names its value in the help.

func variable(flag string) []string {
	return []string{"FNFLEET_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

// typed reports whether a flag is on the command line, where IsSet also counts its variable.
func typed(c *cli.Context, name string) bool { return c.IsSet(name) && amongArguments(name) }

func amongArguments(name string) bool {
	return slices.ContainsFunc(os.Args, func(arg string) bool {
		flag, _, _ := strings.Cut(arg, "=")
		return flag == "--"+name || flag == "-"+name
	})
}

func textFlag(name string, to *string, usage string, aliases ...string) cli.Flag {
	return &cli.StringFlag{Name: name, Aliases: aliases, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name)}
}

func boolFlag(name string, to *bool, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name), DisableDefaultText: !*to}
}

// listFlag may be repeated, and takes values with commas between them.
func listFlag(name string, to *[]string, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, EnvVars: variable(name), Action: func(_ *cli.Context, values []string) error {
		*to = strings.Fields(strings.Join(values, " "))
		return nil
	}}
}

// under gives flags a heading in the help.
func under(heading string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		switch f := flag.(type) {
		case *cli.StringFlag:
			f.Category = heading
		case *cli.StringSliceFlag:
			f.Category = heading
		case *cli.BoolFlag:
			f.Category = heading
		case *cli.GenericFlag:
			f.Category = heading
		}
	}
	return flags
}

// checked is a flag's value that refuses, in words, what it cannot take.
type checked[T any] struct {
	to     *T
	parse  func(string) (T, error)
	format func(T) string
}

func (v checked[T]) Set(text string) (err error) {
	*v.to, err = v.parse(text)
	return err
}

func (v checked[T]) String() string {
	if v.to == nil {
		return ""
	}
	return v.format(*v.to)
}

func checkedFlag[T any](name, usage string, value checked[T], aliases ...string) cli.Flag {
	return &cli.GenericFlag{Name: name, Aliases: aliases, Value: &value, Usage: usage, EnvVars: variable(name)}
}

func durationFlag(name string, to *time.Duration, least time.Duration, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[time.Duration]{to, func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil {
			return 0, errors.New("write a duration with its unit, such as 500ms, 30s or 5m")
		}
		if d < least {
			return 0, fmt.Errorf("use at least %s", least)
		}
		return d, nil
	}, func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return d.String()
	}})
}

func countFlag(name string, to *int, usage string) cli.Flag {
	return numberFlag(name, to, 1, 1_000_000, usage)
}

func numberFlag(name string, to *int, least, most int, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[int]{to, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("write a whole number from %d to %d", least, most)
		}
		return n, nil
	}, strconv.Itoa})
}

func sizeFlag(name string, to *int64, most uint64, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[int64]{to, func(text string) (int64, error) {
		n, err := humanize.ParseBytes(text)
		if err != nil || n < 1 || n > most {
			return 0, fmt.Errorf("write a size such as 16MiB, up to %s", humanize.IBytes(most))
		}
		return int64(n), nil //nolint:gosec // at most most
	}, func(n int64) string { return humanize.IBytes(uint64(n)) }}) //nolint:gosec // positive
}

// levelFlag also takes the verbosities of Kubernetes' programs.
func levelFlag(name string, to *slog.Level) cli.Flag {
	const choices = "debug, info, warn, error; or 0 to 3 for info, and 4 or 5 for debug"
	return checkedFlag(name, "the least `LEVEL` to log: "+choices, checked[slog.Level]{to, func(text string) (level slog.Level, err error) {
		switch n, err := strconv.Atoi(text); {
		case err == nil && n >= 4:
			return slog.LevelDebug, nil
		case err == nil && n >= 0:
			return slog.LevelInfo, nil
		}
		if level.UnmarshalText([]byte(text)) != nil {
			return 0, errors.New("use one of " + choices)
		}
		return level, nil
	}, func(level slog.Level) string { return strings.ToLower(level.String()) }})
}

func choiceFlag(name string, to *string, choices []string, usage string, aliases ...string) cli.Flag {
	list := strings.Join(choices, ", ")
	return checkedFlag(name, usage+": "+list, checked[string]{to, func(text string) (string, error) {
		if !slices.Contains(choices, text) {
			return "", errors.New("use one of " + list)
		}
		return text, nil
	}, func(text string) string { return text }}, aliases...)
}
