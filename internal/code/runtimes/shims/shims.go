// Package shims holds the fleet's own runtimes: two servers that load a user's handler and call it as
// main(event, context). They know nothing of jobs or queues, and enforce no timeout: the agent starts and calls them.
// docs/runtimes.md describes what a handler sees.
//
// Each needs only its language's standard library, and speaks HTTP/1.1 on a listening Unix socket that it
// inherits as file descriptor 3. A request's body must have a Content-Length.
//
// A shim starts generic. It then answers GET / with 204, and loads a handler on POST / with the JSON
// fields dir, handler, env, function, namespace and runtime. The answer is 204, or 422 with one line
// that names the cause. A failed load may leave variables and modules behind, so the process should
// not be given to another function. Loading writes nothing to dir, so several processes may load the same one.
//
// Once a handler is loaded, every request goes to it. The request header Fnfleet-Timeout, in seconds,
// is reported to the handler and not enforced. Fnfleet-Payload-Limit, in bytes, is the fleet's limit on a body, and
// bounds what a compressed one may inflate to. If the handler throws, the answer is 500, and the stack goes to
// standard error. A shim never closes an idle connection.
//
// Standard output and standard error are unbuffered and blocking: what a call has printed is written before its
// answer ends, and before the process exits. If a request has the header Fnfleet-Log-Tag, what that call prints
// through the language's own streams is written as records. A record is the byte 0x1E, the tag, a space, a decimal
// length, a newline and that many bytes. It is one write of at most 4,096 bytes. Other output, such as that of a
// child process, is written as it is. The handler sees none of these request headers.
//
// The further field podTag of a load says that each call has the process to itself. What a call prints after its answer
// is then written as records with that tag, which are for the pod's log alone. An exit by other code than the call under
// way waits for that call's answer. Two notices, records whose tag is podTag and a suffix, tell the agent of it:
// "-exiting" that the process must get no further call, and "-exited" that it has answered every call that it began.
//
// On SIGTERM a shim finishes the calls under way and exits with 0.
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
