//go:build e2e

package shims_test

import (
	"net/http"
	"os"
	"testing"
)

const (
	commonJS   = "module.exports = {main: () => 'found'}"
	esModule   = "export const main = () => 'found'"
	pythonMain = "def main(event, context): return 'found'"
)

func TestFindsTheHandler(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lang    *language
		handler string
		source  files
	}{
		"CommonJS":        {node, "", files{"handler.js": commonJS, "other.js": ""}},
		"ES module":       {node, "", files{"handler.js": "await 0\n" + esModule, "package.json": `{"type":"module"}`}},
		"package's main":  {node, "", files{"lib/app.js": commonJS, "other.js": "", "package.json": `{"main":"lib/app"}`}},
		"only script":     {node, "", files{"app.mjs": esModule}},
		"default export":  {node, "", files{"handler.mjs": "export default () => 'found'"}},
		"module.exports":  {node, "", files{"handler.js": "module.exports = () => 'found'"}},
		"file and export": {node, "lib/a.b.run", files{"lib/a.b.cjs": "exports.run = () => 'found'"}},
		"file alone":      {node, "app.js", files{"app.js": commonJS, "handler.js": ""}},
		"stray rejection": {node, "", files{"handler.mjs": "Promise.reject(1)\nawait new Promise(setImmediate)\n" + esModule}},
		"node_modules": {node, "", files{
			"handler.js": "module.exports = require('dep')", "node_modules/dep/index.js": commonJS,
		}},

		"Python":               {python, "", files{"handler.py": pythonMain, "other.py": ""}},
		"only Python script":   {python, "", files{"app.py": pythonMain}},
		"Python file alone":    {python, "app.py", files{"app.py": pythonMain, "handler.py": ""}},
		"name of a std module": {python, "email.main", files{"email.py": pythonMain}},
		"own modules with standard names": {python, "", files{
			"handler.py": "import dep, queue\nfrom email.texts import TEXT\ndef main(event, context): return queue.pick(dep.kept, TEXT)",
			"queue.py":   "import queue\ndef pick(kept, text): return isinstance(kept, queue.Queue) and text",

			"email/__init__.py": "", "email/texts.py": "TEXT = 'found'",
			".packages/dep.py": "import queue, smtplib\nkept = queue.Queue()",
		}},
		"name of the runtime":   {python, "runtime.main", files{"runtime.py": pythonMain}},
		"relative import":       {python, "app.web.run", files{"app/web.py": "from .b import main as run", "app/b.py": pythonMain}},
		".packages":             {python, "", files{"handler.py": "from dep import main", ".packages/dep.py": pythonMain}},
		"function's own bottle": {python, "", files{"handler.py": "from bottle import main", ".packages/bottle.py": pythonMain}},
		"signal set at import": {python, "", files{
			"handler.py": "import signal\nsignal.signal(signal.SIGUSR1, print)\n" + pythonMain,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, c.lang, c.source)
			s.specialize(c.handler, nil).expect(t, answer{status: http.StatusNoContent})
			s.send(request{method: http.MethodGet}).expect(t, answer{body: "found"})
			if _, err := os.Stat(s.dir + "/__pycache__"); err == nil {
				t.Error("loading wrote to the function's folder")
			}
		})
	}
}

func TestNamesTheCauseOfAFailedLoad(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lang    *language
		handler string
		source  files
		want    string
	}{
		"syntax":        {node, "", files{"handler.js": "\nlet = = 1"}, "handler.js:2: SyntaxError: "},
		"module syntax": {node, "", files{"handler.mjs": "\n\nexport = ="}, "handler.mjs:3: SyntaxError: "},
		"imported module's syntax": {
			node, "", files{"handler.mjs": "import './lib/a.mjs'", "lib/a.mjs": "\nexport = ="}, "lib/a.mjs:2: SyntaxError: ",
		},
		"throw":        {node, "", files{"handler.js": "\nthrow new Error('nö\\nway')"}, "handler.js:2: Error: nö way"},
		"module throw": {node, "", files{"handler.mjs": "\nnull.a"}, "handler.mjs:2: TypeError: "},
		"throw a text": {node, "", files{"handler.js": "throw 'no'"}, "handler.js: threw 'no'"},
		"throw in a dependency": {
			node, "", files{"handler.js": "\n\nrequire('dep')", "node_modules/dep/index.js": "throw Error('no')"},
			"handler.js:3: Error: no",
		},
		"missing require": {node, "", files{"handler.js": "\nrequire('gone')"}, "handler.js:2: Error: Cannot find module 'gone'"},
		"missing import": {
			node, "", files{"handler.mjs": "// gone\nimport a from 'gone'"}, "handler.mjs:2: Error: Cannot find package 'gone'",
		},
		"missing imported name": {node, "", files{"handler.mjs": "\nimport {no} from 'node:fs'"}, "handler.mjs:2: SyntaxError: "},
		"missing export": {
			node, "", files{"handler.js": "module.exports = {a() {}, b() {}}"}, `handler.js has no export "main"; exports: a, b`,
		},
		"not a function": {node, "", files{"handler.js": "exports.main = 1"}, `handler.js: the export "main" is not a function`},
		"missing file":   {node, "app.main", files{"a.js": ""}, "there is no app.js; scripts: a.js"},
		"two scripts":    {node, "", files{"a.js": "", "b.js": ""}, "there is no handler.js; scripts: a.js, b.js"},
		"package.json":   {node, "", files{"a.js": "", "package.json": "{"}, "package.json: SyntaxError: "},

		"Python syntax":   {python, "", files{"handler.py": "\ndef main(:"}, "handler.py:2: SyntaxError: "},
		"imported syntax": {python, "", files{"handler.py": "import lib.a", "lib/a.py": "\n\n)"}, "lib/a.py:3: SyntaxError: "},
		"raise":           {python, "", files{"handler.py": "\nraise ValueError('nö\\nway')"}, "handler.py:2: ValueError: nö way"},
		"exit":            {python, "", files{"handler.py": "raise SystemExit(3)"}, "handler.py:1: SystemExit: 3"},
		"raise in a dependency": {
			python, "", files{"handler.py": "\nimport dep", ".packages/dep.py": "1/0"}, "handler.py:2: ZeroDivisionError: ",
		},
		"missing module": {python, "", files{"handler.py": "\nimport gone"}, "handler.py:2: ModuleNotFoundError: No module named 'gone'"},
		"missing function": {
			python, "handler.run", files{"handler.py": pythonMain}, `handler.py has no export "run"; exports: main`,
		},
		"not callable":  {python, "", files{"handler.py": "main = 1"}, `handler.py: the export "main" is not a function`},
		"no parameters": {python, "", files{"handler.py": "\ndef main(): pass"}, "handler.py: main must take two arguments"},
		"rest of Bottle": {
			python, "", files{"handler.py": "from bottle import template"},
			"handler.py:1: ImportError: cannot import name 'template' from 'bottle'; add bottle to requirements.txt",
		},
		"missing Python file": {python, "app.main", files{"a.py": ""}, "there is no app.py; scripts: a.py"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, c.lang, c.source)
			s.specialize(c.handler, nil).expectLine(t, http.StatusUnprocessableEntity, c.want)
			s.send(request{method: http.MethodGet}).expect(t, answer{status: http.StatusNoContent})
		})
	}
}

func TestLoadsInTheFunctionsEnvironment(t *testing.T) {
	t.Parallel()
	inBoth(t, `
const seen = [process.env.GREETING, process.env.FUNC_NAME, require('fs').existsSync('handler.js')]
exports.main = () => seen`, `
import os
seen = [os.environ["GREETING"], os.environ["FUNC_NAME"], os.path.exists("handler.py")]
def main(event, context): return seen`,
		func(s *shim) {
			t := s.t
			s.load(map[string]string{"GREETING": "grüß"})
			s.send(request{}).expect(t, answer{body: `["grüß","greet",true]`})
		})
}
