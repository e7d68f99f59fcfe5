// Package shims holds the fleet's own runtimes: two servers that load a user's handler and call it as
// main(event, context). They know nothing of jobs or queues, and enforce no timeout: the agent starts and calls them.
// PROTOCOL.md says how it does so, and docs/runtimes.md what a handler sees.
package shims

import (
	"embed"
	"io/fs"
)

//go:embed node/*.cjs python/*.py
var sources embed.FS

var (
	// NodeJS holds, by name, the files of a program for Node 20.12 and later, run as "node runtime.cjs".
	NodeJS = filesIn("node")
	// Python holds, by name, the files of a program for Python 3.11 and later, run as "python3 -u runtime.py".
	// Its modules have a prefix, so that they take no name that a function's own module may have.
	Python = filesIn("python")
)

func filesIn(dir string) map[string][]byte {
	files := map[string][]byte{}
	entries, _ := fs.ReadDir(sources, dir) // what is embedded can be read
	for _, entry := range entries {
		files[entry.Name()], _ = sources.ReadFile(dir + "/" + entry.Name())
	}
	return files
}
