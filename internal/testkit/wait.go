package testkit

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen at once. Only a failing test
// waits it out.
const Patience = 30 * time.Second

// Eventually waits until condition holds.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	Within(tb, Patience, 5*time.Millisecond, what, condition)
}

// Within is [Eventually] for what is slow to happen, or costly to check.
func Within(tb testing.TB, patience, pause time.Duration, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Receive waits for a value.
func Receive[T any](tb testing.TB, what string, from <-chan T) T {
	tb.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		tb.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// Lines waits until a file has at least n lines, and returns them all.
func Lines(tb testing.TB, path string, n int) []string {
	tb.Helper()
	var lines []string
	Eventually(tb, path+" has enough lines", func() bool {
		content, _ := os.ReadFile(path)
		lines = strings.Split(string(content), "\n")
		lines = lines[:len(lines)-1]
		return len(lines) >= n
	})
	return lines
}

// Must returns value, and panics if there was an error. It is for steps that are not under test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check fails the test if there was an error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Log returns a logger whose output is shown if the test fails.
func Log(tb testing.TB) *slog.Logger {
	tb.Helper()
	return slog.New(slog.NewTextHandler(tb.Output(), nil))
}
