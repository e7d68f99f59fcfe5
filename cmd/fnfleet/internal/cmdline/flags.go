package cmdline

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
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

// Typed reports whether a flag is on the command line. Unlike [cli.Context.IsSet], it does not count the flag's variable.
func Typed(c *cli.Context, name string) bool { return c.IsSet(name) && AmongArguments(name) }

// AmongArguments is [Typed] for a flag that is known to be set.
func AmongArguments(name string) bool { return TimesTyped(name) > 0 }

// TimesTyped counts a flag on the command line.
func TimesTyped(name string) (n int) {
	for _, arg := range os.Args {
		if flag, _, _ := strings.Cut(arg, "="); flag == "--"+name || flag == "-"+name {
			n++
		}
	}
	return n
}

// Text takes any text.
func Text(name string, to *string, usage string, aliases ...string) cli.Flag {
	return &cli.StringFlag{Name: name, Aliases: aliases, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name)}
}

// Bool takes no value.
func Bool(name string, to *bool, usage string, aliases ...string) *cli.BoolFlag {
	return &cli.BoolFlag{
		Name: name, Aliases: aliases, Value: *to, Destination: to, Usage: usage, EnvVars: variable(name), DisableDefaultText: !*to,
	}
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

// checked is the value of a flag that parses its text, and says what is wrong with text that it refuses.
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

func checkedFlag[T any](name, usage string, value checked[T]) cli.Flag {
	return &cli.GenericFlag{Name: name, Value: &value, Usage: usage, EnvVars: variable(name)}
}

// Duration takes a duration of at least least.
func Duration(name string, to *time.Duration, least time.Duration, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[time.Duration]{to, func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		if err != nil {
			return 0, errors.New("write a duration with its unit, such as 500ms, 30s, 5m or, for a day, 24h")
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

// Count takes a whole number from 1.
func Count(name string, to *int, usage string) cli.Flag {
	return Number(name, to, 1, 1_000_000, usage)
}

// Number takes a whole number from least to most.
func Number(name string, to *int, least, most int, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[int]{to, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("write a whole number from %d to %d", least, most)
		}
		return n, nil
	}, strconv.Itoa})
}

// Size takes a number of bytes, with a unit or none.
func Size(name string, to *int64, most uint64, usage string) cli.Flag {
	return checkedFlag(name, usage, checked[int64]{to, func(text string) (int64, error) {
		n, err := humanize.ParseBytes(text)
		if err != nil || n < 1 || n > most {
			return 0, fmt.Errorf("write a size such as 16MiB, up to %s", humanize.IBytes(most))
		}
		return int64(n), nil //nolint:gosec // at most most
	}, func(n int64) string {
		if n == 0 {
			return ""
		}
		return humanize.IBytes(uint64(n)) //nolint:gosec // positive
	}})
}

// Level takes a level of slog, or a verbosity as Kubernetes' programs have it.
func Level(name string, to *slog.Level) cli.Flag {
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

// Repeated takes one value each time that it is given. Unlike [List], it does not split at commas.
func Repeated[T any](name string, to *[]T, parse func(string) (T, error), usage string) cli.Flag {
	return checkedFlag(name, usage, checked[[]T]{to, func(text string) ([]T, error) {
		value, err := parse(text)
		return append(*to, value), err
	}, func([]T) string { return "" }})
}

// choice is the value of a [Choice].
type choice struct {
	to    *string
	words []string
}

func (c choice) Set(text string) error {
	if !slices.Contains(c.words, text) {
		return errors.New("use one of " + strings.Join(c.words, ", "))
	}
	*c.to = text
	return nil
}

func (c choice) String() string {
	if c.to == nil {
		return ""
	}
	return *c.to
}

// Choice takes one of some words.
func Choice(name string, to *string, words []string, usage string, aliases ...string) cli.Flag {
	usage += ": " + strings.Join(words, ", ")
	return &cli.GenericFlag{Name: name, Aliases: aliases, Value: &choice{to, words}, Usage: usage, EnvVars: variable(name)}
}

// ChoicesOf returns the words of a [Choice], and nil for any other flag.
func ChoicesOf(flag cli.Flag) []string {
	if generic, ok := flag.(*cli.GenericFlag); ok {
		if c, ok := generic.Value.(*choice); ok {
			return c.words
		}
	}
	return nil
}

// CheckSecret reports whether a flag's value names a Secret, and fails if that name is malformed.
func CheckSecret(flag, value string) (bool, error) {
	namespace, name, ok := fleet.SecretName(value)
	if ok && (len(validation.IsDNS1123Subdomain(name)) > 0 || namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0) {
		return true, Usagef("%s is %q", flag, value).WithFix("write secret:NAMESPACE/NAME in lower case, or a path")
	}
	return ok, nil
}

// ReadTokenFile returns the token in a file.
func ReadTokenFile(path string) (string, error) {
	file, err := os.ReadFile(path) //nolint:gosec // the user names it
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return "", problem.Errorf(problem.Unknown, "%s: %w", ShowPath(path), unreadable.Err).WithFix("name a file that holds a token")
	}
	token, err := access.ParseToken(file)
	if err != nil {
		return "", fmt.Errorf("what %s holds %w", path, err)
	}
	return token, nil
}

// ShowPath returns a path for a message. It redacts a token that was given by mistake in place of a file.
func ShowPath(path string) string {
	if strings.Contains(path, access.TokenPrefix) {
		return access.Redact(path)
	}
	return path
}
