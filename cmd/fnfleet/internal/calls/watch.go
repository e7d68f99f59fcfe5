package calls

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// watchPause is the time between two rounds of a watch, and between two tries of a fleet that is out of reach.
const watchPause = time.Second

func watchFlag(to *bool) cli.Flag {
	return cmdline.Bool("watch", to, "go on, and print each change; with -o json, one object a line", "w")
}

// listing is what a command shows at one moment.
type listing struct {
	header []any
	items  []item
	// whole is what -o json prints when nothing is watched.
	whole any
}

// item is a row of a table, and its JSON. The first cell is its name.
type item struct {
	cells []any
	value any
	// variant tells items apart that have one name.
	variant string
}

func (i item) key() string { return fmt.Sprint(i.cells[0], " ", i.variant) }

// volatile is a cell that changes with time alone, such as an age. A watch does not print a row again for that.
type volatile string

// state returns the cells whose change makes a watch print the row again.
func (i item) state() string {
	return fmt.Sprintln(slices.DeleteFunc(slices.Clone(i.cells), func(cell any) bool {
		_, isVolatile := cell.(volatile)
		return isVolatile
	})...)
}

func (l listing) rows() (rows [][]any) {
	if l.header != nil {
		rows = append(rows, l.header)
	}
	for _, i := range l.items {
		rows = append(rows, i.cells)
	}
	return rows
}

// watcher prints the items that differ from what it has printed.
type watcher struct {
	c      *cli.Context
	output *cmdline.Output
	table  cmdline.Table
	shown  map[string]item
	// begun is set once the fleet has answered. interrupted is set while it is out of reach after that.
	begun, interrupted bool
}

func (w *watcher) markAnswered() { w.begun, w.interrupted = true, false }

func (w *watcher) print(l listing) error {
	l.items = slices.DeleteFunc(slices.Clone(l.items), func(i item) bool {
		shown, known := w.shown[i.key()]
		return known && shown.state() == i.state()
	})
	if w.begun {
		l.header = nil
	}
	w.markAnswered()
	for _, i := range l.items {
		w.shown[i.key()] = i
		if w.output.IsJSON() {
			if err := cmdline.PrintJSON(w.c.App.Writer, i.value, ""); err != nil {
				return err
			}
		}
	}
	if w.output.IsJSON() {
		return nil
	}
	return w.table.Print(w.c.App.Writer, l.rows()...)
}

// printAll is print for a complete listing. An item that was shown before and is missing now is printed as gone.
func (w *watcher) printAll(l listing) error {
	gone := maps.Clone(w.shown)
	for _, i := range l.items {
		delete(gone, i.key())
	}
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		name := gone[key].cells[0]
		l.items = append(l.items, item{[]any{name, "(gone)"}, map[string]any{"name": name, "gone": true}, gone[key].variant})
		defer delete(w.shown, key) // print records it as shown
	}
	return w.print(l)
}

// watch runs round again and again, until the user ends it. Once the fleet has answered, it may be out of reach for any time.
func (r *remote) watch(c *cli.Context, round func(*watcher) error) error {
	w := &watcher{c: c, output: &r.output, shown: map[string]item{}}
	try := func() (struct{}, error) {
		err := round(w)
		if !w.begun || status.Code(err) != codes.Unavailable {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	note := func(err error, _ time.Duration) {
		if !w.interrupted {
			w.interrupted = true
			cmdline.Notef(c, "The watch is interrupted, and goes on when the fleet answers: %v", explainStatus(r.server, err))
		}
	}
	for {
		_, err := backoff.Retry(c.Context, try,
			backoff.WithBackOff(backoff.NewConstantBackOff(watchPause)), backoff.WithMaxElapsedTime(0), backoff.WithNotify(note))
		if err != nil && c.Err() == nil {
			return err
		}
		if c.Err() != nil || !sleep.For(c.Context, watchPause) {
			return nil //nolint:nilerr // a signal is how a watch ends
		}
	}
}

// list shows what read returns, once or as it changes.
func (r *remote) list(c *cli.Context, watching bool, read func() (listing, error)) error {
	if watching {
		return r.watch(c, func(w *watcher) error {
			l, err := read()
			if err != nil {
				return err
			}
			return w.printAll(l)
		})
	}
	l, err := read()
	if err != nil {
		return err
	}
	return r.output.Show(c, l.whole, l.rows()...)
}
