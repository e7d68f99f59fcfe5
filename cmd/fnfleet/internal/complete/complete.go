// Package complete finishes a command line for a shell. The shells' scripts only pass it the line.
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

// Word is the first argument of a shell's question. No help shows it.
const Word = "__complete"

//go:embed completion.*
var scripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

// Command returns the one that prints a shell's script.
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
				return cmdline.Usagef("there is no script for %q; name one of %s", args[0], strings.Join(shells, ", "))
			}
			_, err = c.App.Writer.Write(script)
			return err
		},
	}
}

// candidate is a word, and what a shell may show beside it.
type candidate struct{ word, about string }

// plain matches the words that no shell would read anything into. Names come from a server, so others are not offered.
var plain = regexp.MustCompile(`^[\w./:@+=-]+$`)

// Answer prints the ways to finish the last word of args[0], each with a tab and what it is. With args[1], the end of that
// word which bash would replace, it prints only what takes the place of that.
func Answer(ctx context.Context, newApp func() *cli.App, args []string, w io.Writer) {
	if len(args) == 0 {
		return
	}
	words := strings.Fields(args[0] + "\x00") // the last may be empty
	last := strings.TrimSuffix(words[len(words)-1], "\x00")
	if len(words) < 2 {
		return
	}
	for _, c := range (asker{ctx, newApp}).candidates(words[1:len(words)-1], last) {
		switch {
		case !strings.HasPrefix(c.word, last) || !plain.MatchString(c.word):
		case len(args) > 1:
			_, _ = fmt.Fprintln(w, c.word[len(strings.TrimSuffix(last, args[1])):])
		default:
			_, _ = fmt.Fprintf(w, "%s\t%s\n", c.word, cmdline.OneLine(c.about))
		}
	}
}

// candidates returns none where a file may stand, which the shell then completes.
func (a asker) candidates(before []string, last string) (found []candidate) {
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
			found = append(found, candidate{"--" + flag.Names()[0], strings.ReplaceAll(flag.(cli.DocGenerationFlag).GetUsage(), "`", "")})
		}
		return append(found, candidate{"--help", "show help"})
	}
	return a.arguments(app, command, before)
}

func (a asker) values(flag cli.Flag, before []string, prefix string) []candidate {
	found := fixed(cmdline.ChoicesOf(flag))
	switch flag.Names()[0] {
	case "function":
		found = a.functions(before)
	case "reason":
		found = fixed(view.EndReasons)
	case "state":
		found = fixed([]string{"queued", "running", "succeeded", "failed", "cancelled"})
	}
	for i := range found {
		found[i].word = prefix + found[i].word
	}
	return found
}

// arguments goes by the first word of a command's usage.
func (a asker) arguments(app *cli.App, command *cli.Command, before []string) []candidate {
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

func fixed(words []string) (found []candidate) {
	for _, word := range words {
		found = append(found, candidate{word: word})
	}
	return found
}

// askTimeout keeps a fleet that does not answer from freezing the shell.
const askTimeout = 2 * time.Second

// asker gets names from the fleet by running a listing, which reaches it as the line's own command would.
type asker struct {
	ctx    context.Context
	newApp func() *cli.App
}

// ask leaves into as it is if the listing fails.
func (a asker) ask(listing string, line []string, into any) {
	app, args := a.newApp(), []string{"fnfleet", listing, "--output=json", "--watch=false"}
	for i, word := range line {
		name, _, assigned := strings.Cut(word, "=")
		// version has the flags that lead to a dispatcher, and -o.
		flag := cmdline.FindFlag(name, app.Command("version"))
		if flag == nil || flag.Names()[0] == "output" {
			continue
		}
		if args = append(args, word); cmdline.TakesValue(flag) && !assigned && i+1 < len(line) {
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

func (a asker) functions(line []string) []candidate {
	var listed view.Functions
	a.ask("functions", line, &listed)
	return view.All(listed.Functions, func(f view.Function) candidate { return candidate{f.Name, f.Protocol} })
}

func (a asker) jobs(line []string) []candidate {
	var listed view.Jobs
	a.ask("jobs", line, &listed)
	return view.All(listed.Jobs, func(j view.Job) candidate { return candidate{j.ID, j.Function + ", " + j.State} })
}
