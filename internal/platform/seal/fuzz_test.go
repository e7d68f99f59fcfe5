package seal_test

import (
	"bytes"
	"errors"
	"regexp"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var refusal = regexp.MustCompile(`^(line \d+ is not 32 bytes in base64|it holds no key); [a-z ]+$`)

func FuzzKeyFile(f *testing.F) {
	for _, file := range []string{line, "\ufeff# new\r\n" + line + " # old\r" + line, line[1:], "\xff\xfea\x00#", ""} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		ring, err := open(file)
		if seal.IsKeyFile([]byte(file)) != (err == nil) {
			t.Fatalf("IsKeyFile disagrees with the error %v", err)
		}
		if err != nil {
			if !refusal.MatchString(err.Error()) {
				t.Fatalf("the error %q may quote the file", err)
			}
			return
		}
		key := testkit.Must(ring.Current())
		if plain, err := testkit.Must(testkit.Must(open(file)).Find(key.ID())).Open(key.Seal([]byte("a"), ""), ""); string(plain) != "a" {
			t.Fatalf("another reader of the file got %q, %v", plain, err)
		}
	})
}

func FuzzOpen(f *testing.F) {
	f.Add([]byte("an input"), "in:job")
	f.Add(bytes.Repeat([]byte{0}, 40), "")
	key := testkit.Must(testkit.Must(open(line)).Current())
	f.Fuzz(func(t *testing.T, data []byte, place string) {
		if plain, err := key.Open(key.Seal(data, place), place); err != nil || !bytes.Equal(plain, data) {
			t.Fatalf("it opens as %q, %v", plain, err)
		}
		_, moved := key.Open(key.Seal(data, place), place+"x")
		_, forged := key.Open(bytes.Clone(data), place)
		if len(data) > 0 && (!errors.Is(moved, seal.ErrUnreadable) || !errors.Is(forged, seal.ErrUnreadable)) {
			t.Fatalf("in another place it gives %v, and never sealed %v", moved, forged)
		}
	})
}
