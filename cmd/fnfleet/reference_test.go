package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// splitHelp is the inverse of [cmdline.Help].
func splitHelp(description string) (text string, examples []string) {
	text, rest, _ := strings.Cut(description, "Examples:\n")
	for line := range strings.Lines(rest) {
		examples = append(examples, strings.TrimSpace(line))
	}
	return strings.TrimSpace(text), examples
}

// example finds the words that an example gives this program.
var example = regexp.MustCompile(`\bfnfleet ([^|>)]*)`)

func TestEveryHelpHasAnExampleThatIsWellFormed(t *testing.T) {
	for _, command := range newApp().Commands {
		_, examples := splitHelp(command.Description)
		if len(examples) == 0 {
			t.Errorf("%s has no example", command.Name)
		}
		for _, line := range examples {
			app, ran := newApp(), ""
			for _, c := range app.Commands {
				c.Action = func(*cli.Context) error { ran = c.Name; return nil }
			}
			args, err := cmdline.FlagsFirst(app, strings.Fields("fnfleet "+example.FindStringSubmatch(line)[1]))
			if err == nil {
				err = app.Run(args)
			}
			if err != nil || ran != command.Name {
				t.Errorf("%s: ran %q, with the error %v", line, ran, err)
			}
		}
	}
}

var placeholder = regexp.MustCompile("`([^`]*)`")

// rowOf describes a flag in the cells of a table.
func rowOf(f cli.Flag) string {
	flag, names := f.(cli.DocGenerationFlag), []string{}
	for _, name := range f.Names() {
		names = append(names, "--"[:min(2, len(name))]+name)
	}
	spelt, usage := strings.Join(names, ", "), flag.GetUsage()
	if value := placeholder.FindStringSubmatch(usage); value != nil {
		spelt, usage = spelt+" "+value[1], strings.Replace(usage, value[0], value[1], 1)
	}
	if variable := flag.GetEnvVars()[0]; variable != variableOf(f) {
		usage += " (its variable is " + variable + ")"
	}
	preset := flag.GetValue()
	if b, ok := f.(*cli.BoolFlag); ok && b.Value {
		preset = "true"
	}
	if preset != "" {
		preset = "`" + preset + "`"
	}
	return fmt.Sprintf("| `%s` | %s | %s |", spelt, preset, testkit.Markdown(strings.ToUpper(usage[:1])+usage[1:]))
}

func variableOf(f cli.Flag) string {
	return "FNFLEET_" + strings.ToUpper(strings.ReplaceAll(f.Names()[0], "-", "_"))
}

const flagsHeading = "| Flag | Default | Meaning |\n|---|---|---|\n"

// roleFlags lists each flag of the roles once, under its heading. It returns the rows too.
func roleFlags(app *cli.App) (text string, rows []string) {
	takers, byHeading, headings := map[string][]string{}, map[string][]string{}, []string{}
	for _, role := range []string{"dispatcher", "worker", "scheduler"} {
		for _, f := range app.Command(role).Flags {
			row, heading := rowOf(f), f.(cli.CategorizableFlag).GetCategory()
			if takers[row] == nil {
				if byHeading[heading] == nil {
					headings = append(headings, heading)
				}
				byHeading[heading], rows = append(byHeading[heading], row), append(rows, row)
			}
			takers[row] = append(takers[row], role)
		}
	}
	for _, heading := range headings {
		if heading != "" {
			text += "\n### " + heading + "\n"
		}
		text += "\n| Flag | Default | Meaning | Roles |\n|---|---|---|---|\n"
		for _, row := range slices.Sorted(slices.Values(byHeading[heading])) {
			text += row + " " + strings.Replace(strings.Join(takers[row], ", "), "dispatcher, worker, scheduler", "all", 1) + " |\n"
		}
	}
	return text, rows
}

// sectionOf lists only the flags that a command does not share with clients or roles.
func sectionOf(command *cli.Command, clientRows, roleRows []string) string {
	about, examples := splitHelp(command.Description)
	parts := []string{"## " + command.Name, fmt.Sprintf("`%s`: %s.", strings.TrimSpace("fnfleet "+command.Name+" "+command.ArgsUsage), command.Usage)}
	for paragraph := range strings.SplitSeq(about, "\n\n") {
		parts = append(parts, testkit.Markdown(paragraph))
	}
	parts = append(parts, "```sh\n"+strings.Join(examples, "\n")+"\n```")

	var own, shared []string
	for _, f := range command.Flags {
		switch row := rowOf(f); {
		case slices.Contains(clientRows, row):
			shared = append(shared, "[clients](#flags-of-clients)")
		case slices.Contains(roleRows, row):
			shared = append(shared, "[roles](#flags-of-the-roles)")
		case f.(cli.VisibleFlag).IsVisible():
			own = append(own, row)
		}
	}
	if own != nil {
		parts = append(parts, flagsHeading+strings.Join(own, "\n"))
	}
	if shared != nil {
		parts = append(parts, "It takes flags of the "+strings.Join(slices.Compact(slices.Sorted(slices.Values(shared))), " and of the ")+".")
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n") + "\n"
}

func TestTheReferenceIsCurrent(t *testing.T) {
	app := newApp()
	roles, roleRows := roleFlags(app)
	var clientRows []string
	for _, f := range app.Command("cancel").Flags {
		clientRows = append(clientRows, rowOf(f))
	}

	sections := []string{"# Commands and flags\n\nEach flag has a variable: `--max-payload` is `FNFLEET_MAX_PAYLOAD`. [Command line](../cli.md) is the guide.\n"}
	for _, command := range app.Commands {
		sections = append(sections, sectionOf(command, clientRows, roleRows))
	}
	sections = append(sections, "## Flags of clients\n\n"+flagsHeading+strings.Join(clientRows, "\n")+"\n", "## Flags of the roles\n"+roles)
	testkit.Generated(t, "../../docs/reference/flags.md", strings.Join(sections, "\n"))
}
