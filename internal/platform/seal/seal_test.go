package seal_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	line = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
	id   = "0cf72353"
)

func open(file string) (*seal.Keyring, error) {
	return seal.Open(func() ([]byte, error) { return []byte(file), nil })
}

// What is in Redis must open in every later release.
func TestTheFormatIsFixed(t *testing.T) {
	key := testkit.Must(testkit.Must(open(line)).Find(id))
	sealed := testkit.Must(base64.StdEncoding.DecodeString("h5XIWoA1ysb438AUoCGtcUFxlOqV6FkN4V+V50rNB/1Xn0xp0dv1sObPLOjR"))
	if _, err := key.Open(append([]byte(nil), sealed...), "another place"); !errors.Is(err, seal.ErrUnreadable) {
		t.Errorf("in another place: %v", err)
	}
	if _, err := key.Open(sealed[:5:5], "place"); !errors.Is(err, seal.ErrUnreadable) {
		t.Errorf("cut short: %v", err)
	}
	if plain, err := key.Open(sealed, "place"); string(plain) != "plain" {
		t.Errorf("got %q, %v", plain, err)
	}
}

func TestAKeyFileAsPeopleSaveIt(t *testing.T) {
	other := string(seal.Generate())
	for name, file := range map[string]string{
		"no line end": line,
		"Windows":     "\ufeff" + line + "\r\n" + other,
		"old Mac":     line + "\r" + other,
		"PowerShell":  testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + "\r\n")),
		"comments":    "# newest first\n\n  " + line + " # March\n" + other,
		"no padding":  strings.TrimRight(line, "="),
	} {
		if keyring, err := open(file); err != nil || testkit.Must(keyring.Current()).ID() != id {
			t.Errorf("%s: %v", name, err)
		}
	}
	for file, want := range map[string]string{"": "no key", "# none\n": "no key", line + "\nhunter2": "line 2", line + line: "line 1", strings.Repeat("ab", 32): "line 1"} {
		if _, err := open(file); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func TestProcessesThatStartTogetherAgreeOnTheLocalKey(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	ids := make([]string, 8)
	var all sync.WaitGroup
	for i := range ids {
		all.Go(func() { ids[i] = testkit.Must(seal.Local().Current()).ID() })
	}
	all.Wait()
	for _, id := range ids {
		if _, err := seal.Local().Find(id); err != nil {
			t.Error(err)
		}
	}
	if mode := testkit.Must(os.Stat(filepath.Join(testkit.Must(os.UserConfigDir()), "fnfleet", "seal-keys"))).Mode(); mode != 0o600 {
		t.Errorf("the file's mode is %s", mode)
	}
}

var refusal = regexp.MustCompile(`^(line \d+ is not 32 bytes in base64|it holds no key); [a-z ]+$`)

func FuzzKeyFile(f *testing.F) {
	for _, file := range []string{line, "\ufeff# new\r\n" + line + " # old\r" + line, line[1:], "\xff\xfea\x00#", ""} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		keyring, err := open(file)
		if seal.IsKeyFile([]byte(file)) != (err == nil) {
			t.Fatalf("IsKeyFile disagrees with the error %v", err)
		}
		if err != nil {
			if !refusal.MatchString(err.Error()) {
				t.Fatalf("the error %q may quote the file", err)
			}
			return
		}
		key := testkit.Must(keyring.Current())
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
