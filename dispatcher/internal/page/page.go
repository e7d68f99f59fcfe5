// Package page serves the fleet's web page. Its files are the browser's own JavaScript modules, served as they are
// written. They hold nothing of a fleet's: the page gets all from the HTTP API, with its user's rights.
package page

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"time"
)

//go:embed files
var files embed.FS

// policy lets the page load only its own files, and has the browser refuse any text that a script would parse as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes is used in place of the machine's MIME table, which may be wrong: a browser refuses a module of another type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

// Register serves the page under /ui/, and redirects to it from /.
func Register(mux *http.ServeMux) {
	// Every address is relative, for a proxy that serves the fleet under a path.
	redirect := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "ui/")
		w.WriteHeader(http.StatusFound)
	}
	mux.HandleFunc("GET /{$}", redirect)
	mux.HandleFunc("GET /ui", redirect)
	mux.HandleFunc("GET /ui/{name...}", serve)
}

func serve(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("name"), "index.html")
	content, err := files.ReadFile("files/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	header := w.Header()
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	// A function's page, opened in another window, gets no handle on this one.
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
