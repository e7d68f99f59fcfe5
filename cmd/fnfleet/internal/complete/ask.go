package complete

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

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
