// Package shims holds the fleet's own runtimes: two servers that load a user's handler and call it as
// main(event, context). docs/runtimes.md describes what a handler sees.
//
// Each is one file that needs only its language's standard library, and speaks HTTP/1.1 on a listening
// Unix socket that it inherits as file descriptor 3. A request's body must have a Content-Length.
//
// A shim starts generic. It then answers GET / with 204, and loads a handler on POST / with the JSON
// fields dir, handler, env, function, namespace and runtime. The answer is 204, or 422 with one line
// that names the cause. A failed load may leave variables and modules behind, so the process should
// not be given to another function.
//
// Once a handler is loaded, every request goes to it. The request header Fnfleet-Timeout, in seconds,
// is reported to the handler and not enforced. If the handler throws, the answer is 500, and its header
// Fnfleet-Log has at most 4 KiB of the stack, percent-encoded as [net/url.PathUnescape] reads it.
//
// On SIGTERM a shim finishes the calls under way and exits with 0.
package shims

import _ "embed"

// NodeJS is a CommonJS program for Node 20 and later, run as "node runtime.js".
//
//go:embed runtime.js
var NodeJS []byte

// Python is a program for Python 3.11 and later, run as "python3 -u runtime.py".
//
//go:embed runtime.py
var Python []byte
