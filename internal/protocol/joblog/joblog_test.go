package joblog

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestEveryPartIsWhatWasPrintedAtItsOffset(t *testing.T) {
	printed := make([]byte, 20*Max)
	for i := range printed {
		printed[i] = byte(i % 251)
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			b           Buffer
			total, read int64
		)
		check := func(part Part) {
			if len(part.Data) > Max || !bytes.Equal(part.Data, printed[part.Offset:part.End()]) {
				t.Fatalf("the %d bytes at %d are not those printed", len(part.Data), part.Offset)
			}
		}
		for _, size := range rapid.SliceOfN(rapid.Int64Range(1, 2*Max), 1, 10).Draw(t, "writes") {
			_, _ = b.Write(printed[total : total+size])
			total += size
			for reads := rapid.Bool().Draw(t, "reads"); reads && read < total; {
				part, _, err := b.Next(t.Context(), read)
				if err != nil || part.Offset < read || part.Offset > read && total-read <= half {
					t.Fatalf("asked for %d of %d, and got %d, %v", read, total, part.Offset, err)
				}
				check(part)
				read = part.End()
			}
		}
		for _, part := range Parts(b.Bytes()) {
			check(part)
		}
		if size := Size(b.Bytes()); size != total {
			t.Fatalf("the size is %d, want %d", size, total)
		}
	})
}

func TestAReaderWaitsForAWriteTheEndOrItsContext(t *testing.T) {
	var b Buffer
	go func() { _, _ = b.Write([]byte("::progress 1\n::progress 2")) }()
	part, progress, err := b.Next(t.Context(), 0)
	if err != nil || progress != "::progress 1" {
		t.Fatalf("got %q, %v; a line that has not ended must not count yet", progress, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, _, err := b.Next(ctx, part.End()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after the context's end", err)
	}
	last := make(chan string, 1)
	go func() { last <- b.Close() }()
	if _, _, err := b.Next(t.Context(), part.End()); !errors.Is(err, io.EOF) || <-last != "::progress 2" {
		t.Errorf("got %v at the end, or not the last progress", err)
	}
}

func TestParseProgress(t *testing.T) {
	for line, want := range map[string]Progress{
		"::progress 40/100 resizing":      {40, 100, "resizing"},
		"::progress 40 / 100 x":           {40, 100, "x"},
		"::progress 40 %":                 {40, 100, ""},
		"::progress 40 /tmp":              {40, 0, "/tmp"},
		"::progress 40/100 resizing\r":    {40, 100, "resizing"},
		"\ufeff  ::progress\t40%":         {40, 100, ""},
		"::progress 1e-05% so  far":       {1e-05, 100, "so far"},
		"::progress 0/0":                  {0, 0, ""},
		"::progress 7 \xff\x1b[2Jrows":    {7, 0, "\uFFFD [2Jrows"},
		"::progress 1 x" + manyCharacters: {1, 0, "x" + manyCharacters[:198]},
	} {
		if got, ok := ParseProgress(line); !ok || got != want {
			t.Errorf("%q gives %v, %t, want %v", line, got, ok, want)
		}
	}
	for _, rest := range []string{"", " ", "40", " half", " -1", " 1/", " /2", " 1/2/3", " 1/2%", " %", " NaN", " Inf", " 1e999", " 0x10", " 1_0"} {
		if got, ok := ParseProgress("::progress" + rest); ok {
			t.Errorf("%q gives %v", rest, got)
		}
	}
}

var manyCharacters = strings.Repeat("é", 1000)

func TestTheLastProgressSurvivesACutAndMalformedLines(t *testing.T) {
	filler := strings.Repeat("a line\n", Max/7)
	var b Buffer
	for _, text := range []string{"::progress 1/3\n", filler, "::prog", "ress 2/3\r\n::progress soon\nsaid ::progress 9\n", filler} {
		_, _ = b.Write([]byte(text))
	}
	if got := b.Close(); got != "::progress 2/3" {
		t.Errorf("the buffer's last progress is %q", got)
	}
	if got := LastProgress(b.Bytes()); got != "::progress 1/3" {
		t.Errorf("the cut log's last progress is %q", got)
	}
	broken := strings.Repeat("\n", half-len("::progress 4")) + "::progress 40/100\n" + filler
	if got := LastProgress(Cut([]byte(broken))); got != "" {
		t.Errorf("a line that the cut broke gives %q", got)
	}
}

func FuzzParseProgress(f *testing.F) {
	f.Add("::progress 40/100 resizing \xff" + manyCharacters)
	f.Fuzz(func(t *testing.T, line string) {
		p, _ := ParseProgress(line)
		if !(p.Done >= 0 && p.Total >= 0) || len(p.Message) > MaxMessage || !utf8.ValidString(p.Message) {
			t.Errorf("%q gives %v", line, p)
		}
	})
}
