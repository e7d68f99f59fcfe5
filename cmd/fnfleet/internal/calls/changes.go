package calls

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

// changes tells of the functions that a command changes: a line for each as it is done, or at the end all as JSON.
type changes struct {
	c      *cli.Context
	output *cmdline.Output

	Functions []any `json:"functions"`
}

// named is the JSON of a function of which there is nothing else to say.
type named struct {
	Function string `json:"function"`
}

func (r *remote) changes(c *cli.Context) *changes { return &changes{c: c, output: &r.output} }

func (ch *changes) add(value any, format string, args ...any) {
	ch.Functions = append(ch.Functions, value)
	ch.sayf(format, args...)
}

func (ch *changes) sayf(format string, args ...any) {
	if !ch.output.IsJSON() {
		_, _ = fmt.Fprintln(ch.c.App.Writer, cmdline.OneLine(fmt.Sprintf(format, args...)))
	}
}

// end shows what was changed even if err cut that short, and returns err.
func (ch *changes) end(err error) error {
	if len(ch.Functions) == 0 {
		return err
	}
	return cmp.Or(err, ch.output.Show(ch.c, ch))
}
