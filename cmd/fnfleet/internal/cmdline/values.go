package cmdline

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
)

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

func checkedFlag[T any](name, usage string, value checked[T]) cli.Flag {
	return &cli.GenericFlag{Name: name, Value: &value, Usage: usage, EnvVars: variable(name)}
}

// Duration takes a duration of at least least.
func Duration(name string, to *time.Duration, least time.Duration, usage string) cli.Flag {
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
	}, func(n int64) string { return humanize.IBytes(uint64(n)) }}) //nolint:gosec // positive
}

// Level also takes the verbosities of Kubernetes' programs.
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

// Repeated takes a value each time that it is given, whole.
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
	return &cli.GenericFlag{Name: name, Aliases: aliases, Value: &choice{to, words}, Usage: usage + ": " + strings.Join(words, ", "), EnvVars: variable(name)}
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
