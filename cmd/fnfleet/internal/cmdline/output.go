package cmdline

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"
)

// Output is the value of -o.
type Output string

// Flag returns the flag.
func (o *Output) Flag() cli.Flag {
	*o = "text"
	return Choice("output", (*string)(o), []string{"text", "json"}, "the `FORMAT`", "o")
}

// IsJSON reports whether that was asked for.
func (o *Output) IsJSON() bool { return *o == "json" }

// Show prints value as JSON if that was asked for, and otherwise rows as a table.
func (o *Output) Show(c *cli.Context, value any, rows ...[]any) error {
	if o.IsJSON() {
		return PrintJSON(c.App.Writer, value, "  ")
	}
	return new(Table).Print(c.App.Writer, rows...)
}

// PrintJSON prints a value, which with no indent takes one line.
func PrintJSON(w io.Writer, value any, indent string) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Table lines rows up. Unlike a tabwriter, it keeps its widths for the rows of a watch that come later.
type Table struct{ widths []int }

// Print prints rows. The last cell of each sets no width.
func (t *Table) Print(w io.Writer, rows ...[]any) error {
	const gap = 3
	texts := make([][]string, len(rows))
	for i, row := range rows {
		for column, cell := range row {
			text := OneLine(fmt.Sprint(cell))
			if texts[i] = append(texts[i], text); column == len(t.widths) {
				t.widths = append(t.widths, 0)
			}
			if column < len(row)-1 {
				t.widths[column] = max(t.widths[column], utf8.RuneCountInString(text))
			}
		}
	}
	var out []byte
	for _, row := range texts {
		var line []byte
		for column, text := range row {
			line = fmt.Appendf(line, "%-*s", t.widths[column]+gap, text)
		}
		out = append(append(out, strings.TrimRight(string(line), " ")...), '\n')
	}
	_, err := w.Write(out)
	return err
}

// Notef tells the user something beside the command's output, on one line.
func Notef(c *cli.Context, format string, args ...any) {
	_, _ = fmt.Fprintln(c.App.ErrWriter, OneLine(fmt.Sprintf(format, args...)))
}
