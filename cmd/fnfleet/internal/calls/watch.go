package calls

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// watchPause is the time between two looks of a watch, and before it tries a fleet again that is out of reach.
const watchPause = time.Second

func watchFlag(to *bool) cli.Flag {
	return cmdline.Bool("watch", to, "go on, and print each change; with -o json, one object a line", "w")
}

// listing is what a command shows at one moment.
type listing struct {
	header []any
	items  []item
	// whole is its JSON.
	whole any
}

// item is a row, and its JSON. Its first cell names it.
type item struct {
	cells []any
	value any
	// variant tells items apart that have one name.
	variant string
}

func (i item) key() string { return fmt.Sprint(i.cells[0], " ", i.variant) }

// drifting is a cell that changes with time alone, so a watch does not print its row again for that.
type drifting string

func (i item) state() string {
	return fmt.Sprintln(slices.DeleteFunc(slices.Clone(i.cells), func(cell any) bool {
		_, drifts := cell.(drifting)
		return drifts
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
	// begun is set once the fleet has answered, and lost while it does not.
	begun, lost bool
}

func (w *watcher) print(l listing) error {
	l.items = slices.DeleteFunc(slices.Clone(l.items), func(i item) bool {
		shown, known := w.shown[i.key()]
		return known && shown.state() == i.state()
	})
	if w.begun {
		l.header = nil
	}
	w.begun, w.lost = true, false
	for _, i := range l.items {
		if w.shown[i.key()] = i; w.output.IsJSON() {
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

// printAll is print for a listing that is complete, so that what it lacks is gone.
func (w *watcher) printAll(l listing) error {
	gone := maps.Clone(w.shown)
	for _, i := range l.items {
		delete(gone, i.key())
	}
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		name := gone[key].cells[0]
		l.items = append(l.items, item{[]any{name, "(gone)"}, map[string]any{"name": name, "gone": true}, gone[key].variant})
		defer delete(w.shown, key)
	}
	return w.print(l)
}

// watch runs round again and again, until the user ends it. A fleet that has answered once may be out of reach for any time.
func (r *remote) watch(c *cli.Context, round func(*watcher) error) error {
	w := &watcher{c: c, output: &r.output, shown: map[string]item{}}
	for {
		switch err := round(w); {
		case c.Err() != nil:
			return nil //nolint:nilerr // this is how a watch ends
		case err != nil && (!w.begun || status.Code(err) != codes.Unavailable):
			return err
		case err != nil && !w.lost:
			w.lost = true
			cmdline.Notef(c, "The watch is interrupted, and goes on when the fleet answers: %v", explainStatus(r.server, err))
		}
		sleep.For(c.Context, watchPause)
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
