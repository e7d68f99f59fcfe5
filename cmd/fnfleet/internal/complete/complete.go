// Package complete finishes a command line for a shell, whose script only passes it the line. It has no client of its own: for the
// names of functions and jobs, it runs the commands that list them.
package complete

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// Word is the first argument when a shell asks for completions. No help shows it.
const Word = "__complete"

//go:embed completion.*
var scripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

// Command returns the command that prints a shell's script.
func Command() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the script with which a shell completes commands, flags, functions and jobs",
		ArgsUsage: strings.Join(shells, "|"),
		Description: cmdline.Help("Put the line for your shell into its start-up file. In zsh, it follows compinit.",
			`eval "$(fnfleet completion bash)"`, `eval "$(fnfleet completion zsh)"`, "fnfleet completion fish | source"),
		Action: func(c *cli.Context) error {
			args, err := cmdline.Arguments(c, c.Args().Slice(), 1, 1)
			if err != nil {
				return err
			}
			script, err := scripts.ReadFile("completion." + args[0])
			if err != nil {
				return cmdline.Usagef("there is no script for %q", args[0]).WithFix("name one of %s", strings.Join(shells, ", "))
			}
			_, err = c.App.Writer.Write(script)
			return err
		},
	}
}

// candidate is a word, and what a shell may show beside it.
type candidate struct{ word, about string }

// safeWord matches the words that have no special meaning to any shell. Names come from a server, so no other word is offered.
var safeWord = regexp.MustCompile(`^[\w./:@+=-]+$`)

// Answer prints the completions of the last word of the line args[0], each with a tab and a description. bash replaces only the end of
// a word, and passes that as args[1]; it is given only the replacement.
func Answer(ctx context.Context, newApp func() *cli.App, args []string, w io.Writer) {
	if len(args) == 0 {
		return
	}
	words := strings.Fields(args[0] + "\x00") // the mark keeps a last word that is empty
	last := strings.TrimSuffix(words[len(words)-1], "\x00")
	if len(words) < 2 {
		return
	}
	for _, c := range (completer{ctx, newApp}).candidates(words[1:len(words)-1], last) {
		switch {
		case !strings.HasPrefix(c.word, last) || !safeWord.MatchString(c.word):
		case len(args) > 1:
			_, _ = fmt.Fprintln(w, c.word[len(strings.TrimSuffix(last, args[1])):])
		default:
			_, _ = fmt.Fprintf(w, "%s\t%s\n", c.word, cmdline.OneLine(c.about))
		}
	}
}

// candidates returns what may follow the words before. It returns none where a path may stand, which the shell then completes.
func (a completer) candidates(before []string, last string) (found []candidate) {
	app := a.newApp()
	if len(before) == 0 || len(before) == 1 && before[0] == "help" {
		for _, command := range app.Commands {
			found = append(found, candidate{command.Name, command.Usage})
		}
		return found
	}
	command := app.Command(before[0])
	if command == nil || slices.Contains(before, "--") {
		return nil
	}

	if flag := cmdline.FindFlag(before[len(before)-1], command); cmdline.TakesValue(flag) {
		return a.values(flag, before[:len(before)-1], "")
	}
	if name, _, assigned := strings.Cut(last, "="); assigned && cmdline.TakesValue(cmdline.FindFlag(name, command)) {
		return a.values(cmdline.FindFlag(name, command), before, name+"=")
	}
	if strings.HasPrefix(last, "-") {
		for _, flag := range command.VisibleFlags() {
			about := strings.ReplaceAll(flag.(cli.DocGenerationFlag).GetUsage(), "`", "")
			found = append(found, candidate{"--" + flag.Names()[0], about})
		}
		return append(found, candidate{"--help", "show help"})
	}
	return a.arguments(app, command, before)
}

func (a completer) values(flag cli.Flag, before []string, prefix string) []candidate {
	found := fixed(cmdline.ChoicesOf(flag))
	switch flag.Names()[0] {
	case "function":
		found = a.functions(before)
	case "reason":
		found = fixed(view.EndReasons)
	case "priority":
		found = fixed([]string{"high", "normal", "low"})
	case "key", "label":
		found = a.marks(flag.Names()[0], before)
	case "state":
		found = fixed([]string{"queued", "running", "succeeded", "failed", "cancelled"})
	}
	for i := range found {
		found[i].word = prefix + found[i].word
	}
	return found
}

// arguments returns what may be the next argument, going by the first word of the command's ArgsUsage.
func (a completer) arguments(app *cli.App, command *cli.Command, before []string) []candidate {
	first, _, _ := strings.Cut(command.ArgsUsage, " ")
	line, _ := cmdline.FlagsFirst(app, append([]string{app.Name}, before...))
	if isFirst := len(line) > 0 && line[len(line)-1] == "--"; !isFirst && !strings.Contains(first, "...") {
		return nil
	}
	switch kind := strings.Trim(first, "[.]"); {
	case kind == "FUNCTION":
		return a.functions(before)
	case kind == "ID":
		return a.jobs(before)
	case strings.Contains(kind, "|") && !strings.Contains(kind, "FILE"):
		return fixed(strings.Split(kind, "|"))
	}
	return nil
}

func fixed(words []string) []candidate {
	return view.All(words, func(word string) candidate { return candidate{word: word} })
}

// askTimeout keeps a fleet that does not answer from freezing the shell.
const askTimeout = 2 * time.Second

// completer finds completions. It gets names by running a listing, with the flags of the line that say how to reach the fleet.
type completer struct {
	ctx    context.Context
	newApp func() *cli.App
}

// ask runs a listing and decodes its JSON. If it fails, into is left as it is.
func (a completer) ask(listing string, line []string, into any) {
	app, args := a.newApp(), []string{"fnfleet", listing, "--output=json", "--watch=false"}
	for i, word := range line {
		name, _, assigned := strings.Cut(word, "=")
		// The command version has only -o and the flags that say how to reach a dispatcher.
		flag := cmdline.FindFlag(name, app.Command("version"))
		if flag == nil || flag.Names()[0] == "output" {
			continue
		}
		args = append(args, word)
		if cmdline.TakesValue(flag) && !assigned && i+1 < len(line) {
			args = append(args, line[i+1])
		}
	}
	var out bytes.Buffer
	app.Writer, app.ErrWriter = &out, io.Discard
	ctx, cancel := context.WithTimeout(a.ctx, askTimeout)
	defer cancel()
	if app.RunContext(ctx, args) == nil {
		_ = json.Unmarshal(out.Bytes(), into)
	}
}

func (a completer) functions(line []string) []candidate {
	var listed view.Functions
	a.ask("functions", line, &listed)
	return view.All(listed.Functions, func(f view.Function) candidate { return candidate{f.Name, f.Protocol} })
}

// marks returns the keys, or the labels, of the newest jobs.
func (a completer) marks(flag string, line []string) []candidate {
	var listed view.Jobs
	a.ask("jobs", line, &listed)
	var words []string
	for _, job := range listed.Jobs {
		if flag == "key" {
			words = append(words, job.Key)
			continue
		}
		for name, value := range job.Labels {
			words = append(words, name+"="+value)
		}
	}
	slices.Sort(words)
	return fixed(slices.Compact(words))
}

func (a completer) jobs(line []string) []candidate {
	var listed view.Jobs
	a.ask("jobs", line, &listed)
	return view.All(listed.Jobs, func(j view.Job) candidate { return candidate{j.ID, j.Function + ", " + j.State} })
}
