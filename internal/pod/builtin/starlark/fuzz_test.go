package starlark_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"go.starlark.net/syntax"
)

// What is read can be written, and reads back the same, less the rows that are then blank lines.
func FuzzCSV(f *testing.F) {
	f.Add("a,b\r\"c,\"\"\n\",\n", ",", 0, false)
	f.Add("head\n a;b\"c", ";", 1, true)
	f.Add("a", ",", math.MaxInt32, false)
	f.Fuzz(func(t *testing.T, text, comma string, skip int, lazy bool) {
		_, log, err := run(withScript("", fmt.Sprintf(`
load("encoding/csv.star", "csv")
def read(text, **more):
  return [row for row in csv.read_all(text, comma=%[2]s, fields_per_record=-1, **more) if row != [""]]
rows = read(%[1]s, skip=%[3]d, lazy_quotes=%[4]s)
print("read")
print(read(csv.write_all(rows, comma=%[2]s)) == rows)`, syntax.Quote(text, false), syntax.Quote(comma, false), skip, map[bool]string{true: "True", false: "False"}[lazy])))
		if strings.HasPrefix(log, "read") && log != "read\nTrue\n" || text == "a" && comma == "," && skip >= 0 && err != nil {
			t.Fatalf("the script printed %q, %v", log, err)
		}
	})
}
