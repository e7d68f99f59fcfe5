package source

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
)

// nameless is the key of an inline file that the runtime names.
const nameless = "-"

func inlineEntries(files map[string]string, o Options) []bundle.Entry {
	entries := make([]bundle.Entry, 0, len(files))
	for name, content := range files {
		if name == nameless {
			name = o.loneName("")
		}
		entries = append(entries, memoryFile(name, []byte(content)))
	}
	return entries
}

// memoryFile is a file that came without a mode. It is executable if it is a script.
func memoryFile(name string, content []byte) bundle.Entry {
	e := bundle.Entry{Name: name, Size: int64(len(content)), Open: func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content)), nil
	}}
	if bytes.HasPrefix(content, []byte("#!")) {
		e.Mode = 0o755
	}
	return e
}

func hasFile(entries []bundle.Entry) bool {
	return slices.ContainsFunc(entries, func(e bundle.Entry) bool { return e.Mode.IsRegular() })
}

// digestEntries covers what a bundle would keep, without the cost of compressing it.
func digestEntries(ctx context.Context, entries []bundle.Entry) (string, error) {
	entries, err := bundle.Arrange(entries)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(sum, "%q %d %q\n", e.Name, e.Mode.Type(), e.Target)
		if !e.Mode.IsRegular() {
			continue
		}
		_, _ = fmt.Fprintln(sum, e.Mode&0o111 != 0, e.Size)
		content, err := e.Open()
		if err != nil {
			return "", err
		}
		_, err = io.Copy(sum, content)
		_ = content.Close()
		if err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
