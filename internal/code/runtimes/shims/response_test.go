//go:build e2e

package shims_test

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func headed(body string, namesAndValues ...string) answer {
	return answer{body: body, headers: with(namesAndValues...).headers}
}

func (got answer) withStatus(status int) answer {
	got.status = status
	return got
}

func TestReturnedStreams(t *testing.T) {
	t.Parallel()
	both := answer{body: "ab"}
	evalAll(t, map[string]evalCase{
		"Readable":        {js: "stream.Readable.from([Buffer.from([255]), 'b'])", want: headed("\xffb", "Content-Type", "application/octet-stream")},
		"web stream":      {js: "new Blob(['a', 'b']).stream()", want: both},
		"old stream":      {js: "const s = new stream.Stream(); setImmediate(() => { s.emit('data', 'ab'); s.emit('end') }); s", want: both},
		"generator":       {js: "(function* () { yield* 'ab' })()", want: both},
		"async generator": {js: "(async function* () { yield* 'ab' })()", py: "async def each():\n yield 'a'; yield 'b'\neach()", want: both},
		"Blob":            {js: "new Blob(['ab'], {type: 'image/png'})", want: headed("ab", "Content-Type", "image/png")},
		"ArrayBuffer":     {js: "new Uint8Array([97, 98]).buffer", want: both},
		"Response":        {js: "new Response('ab', {status: 201, headers: {A: 1}})", want: headed("ab", "A", "1").withStatus(http.StatusCreated)},
		"piped":           {js: "stream.Readable.from(['a', 'b']).pipe(res)", want: both},
		"piped, and more": {js: "stream.Readable.from(['a']).pipe(res, {end: false}), 'b'", want: both},
		"large": {
			js:   "stream.Readable.from(Array(64).fill('a'.repeat(1 << 16)))",
			want: answer{body: strings.Repeat("a", 1<<22)},
		},

		"missing file":       {js: "fs.createReadStream('gone')", want: internalError},
		"missing piped file": {js: "new Promise(resolve => fs.createReadStream('gone').pipe(res).on('finish', resolve))", want: internalError},
		"failed pipeline":    {js: "stream.promises.pipeline(fs.createReadStream('gone'), res)", want: internalError},
		"objects":            {js: "stream.Readable.from([{}])", want: internalError},
		"handled error": {
			js:   "void fs.createReadStream('gone').on('error', () => res.status(404).end('no')).pipe(res)",
			want: answer{status: http.StatusNotFound, body: "no"},
		},
	})
}

// With no head, the agent would take the connection for a stale one, and make the call again.
func TestAnAnswerThatBreaksOffHasAHeadAndNoEnd(t *testing.T) {
	t.Parallel()
	s := start(t, node, files{"handler.js": evalJS})
	s.load(nil)
	for _, code := range []string{"(async function* () { yield 'a'; throw Error() })()", "res.write('a'), null.a", "res.write('a'), res.destroy()"} {
		if got := s.eval(code, "", request{}); got.status != http.StatusOK || !errors.Is(got.err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got %+v", code, got)
		}
	}
}

func TestReturnedValuesThatJSONLacks(t *testing.T) {
	t.Parallel()
	const id = `"00000000-0000-0000-0000-000000000001"`
	is := func(py, want string) evalCase { return evalCase{py: py, want: headed(want, "Content-Type", jsonType)} }
	evalAll(t, map[string]evalCase{
		"UUID":      is("uuid.UUID(int=1)", id),
		"dates":     is("[datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]", `["2020-01-02","2020-01-02T00:00:00+00:00"]`),
		"Decimal":   is("{'price': decimal.Decimal('1.10')}", `{"price":"1.10"}`),
		"keys":      is("{'a': [{uuid.UUID(int=1): {'b'}}]}", `{"a":[{`+id+`:["b"]}]}`),
		"dataclass": is("dataclasses.make_dataclass('Order', ['id'])(uuid.UUID(int=1))", `{"id":`+id+`}`),
		"fields":    is("req.forms.append('a', '1') or req.forms", `{"a":"1"}`),
	})
}

// The values from here on are those of Kyma's runtimes, with Express 5 and Bottle 0.13, unless a case says otherwise.

func TestExpressResponse(t *testing.T) {
	t.Parallel()
	const tag = `W/"1-hvfkN/qlp/zhXR3cuerq6jd2Z7g"`
	sets := func(js, name, value string) evalCase { return evalCase{js: js, want: headed("", name, value)} }
	evalAll(t, map[string]evalCase{
		"cookie": sets("res.cookie('a', 'b;é', {httpOnly: true, sameSite: 'lax'}).cookie('c', {}).clearCookie('d').end()", "Set-Cookie",
			"a=b%3B%C3%A9; Path=/; HttpOnly; SameSite=Lax|c=j%3A%7B%7D; Path=/|d=; Path=/; Expires=Thu, 01 Jan 1970 00:00:00 GMT"),
		"signed cookie": sets("req.secret = 'k', res.cookie('a', 'b', {signed: true}).end()",
			"Set-Cookie", "a=s%3Ab.L7OYmM9rXK294jd9FNvHMxyq8IJdWRBtCQ3ut4Wqo4k; Path=/"),
		"cookie with an attribute in its path": {js: "res.cookie('a', 'b', {path: '/; Domain=c'})", want: internalError},

		"attachment": sets("res.attachment('/a/é b.csv').end()", "Content-Disposition", `attachment; filename="? b.csv"; filename*=UTF-8''%C3%A9%20b.csv`),
		"links":      sets("res.links({next: '/2'}).links({last: '/9'}).end()", "Link", `</2>; rel="next", </9>; rel="last"`),
		"vary":       sets("res.vary('A').vary(['a', 'B']).end()", "Vary", "A, B"),
		"type":       sets("res.type('.MD').end()", "Content-Type", "text/markdown; charset=utf-8"),
		"redirect": {
			js: "res.redirect('/é<%20')", want: headed("Found. Redirecting to /%C3%A9%3C%20", "Location", "/%C3%A9%3C%20").withStatus(http.StatusFound),
		},
		"text is UTF-8": {js: "res.type('text/csv; charset=latin1').send('é')", want: headed("é", "Content-Type", "text/csv; charset=utf-8")},
		"entity tag":    {js: "res.send('a')", want: headed("a", "Etag", tag)},
		"fresh":         {js: "res.send('a')", request: with("If-None-Match", tag), want: answer{status: http.StatusNotModified}},
		"stale":         {js: "res.send('b')", request: with("If-None-Match", tag), want: answer{body: "b"}},
		"jsonp":         {js: "res.jsonp(1)", request: request{target: "/?callback=f%3C"}, want: answer{body: "/**/ typeof f === 'function' && f(1);"}},
		"status alone":  {js: "respond(undefined, 404)", want: answer{status: http.StatusNotFound, body: "Not Found"}},
		"format": {
			js: "res.format({json: () => res.send('1'), text: () => res.send('b')})", request: with("Accept", "text/*"),
			want: headed("b", "Content-Type", "text/plain; charset=utf-8", "Vary", "Accept"),
		},
		"no format": {js: "res.format({json() {}})", request: with("Accept", "text/*"), want: answer{status: http.StatusNotAcceptable, body: "Not Acceptable"}},
		"headers of a failure": {
			js:   "res.set({'Access-Control-Allow-Origin': 'a', 'Content-Encoding': 'br'}), null.a",
			want: headed(internalError.body, "Access-Control-Allow-Origin", "a", "Content-Encoding", "").withStatus(http.StatusInternalServerError),
		},
	})
}

func TestSendsFiles(t *testing.T) {
	t.Parallel()
	s := start(t, node, files{"handler.js": evalJS, "public/a.txt": "0123456789", "public/.env": "secret", "public/index.html": "home"})
	// The process backend keeps functions under ~/.cache.
	hidden := filepath.Join(filepath.Dir(s.dir), ".cache")
	testkit.Check(t, os.Rename(s.dir, hidden))
	s.dir = hidden
	s.load(nil)
	const send = "res.sendFile(req.query.name, {root: 'public', maxAge: '1h'})"
	named := func(name string, namesAndValues ...string) request {
		r := with(namesAndValues...)
		r.target = "/?name=" + name
		return r
	}
	refused := func(status int) answer { return answer{status: status, body: http.StatusText(status)} }
	for name, c := range map[string]evalCase{
		"whole":    {send, "", named("a.txt"), headed("0123456789", "Content-Type", "text/plain; charset=utf-8", "Cache-Control", "public, max-age=3600")},
		"index":    {send, "", named("/"), answer{body: "home"}},
		"range":    {send, "", named("a.txt", "Range", "bytes=2-3"), headed("23", "Content-Range", "bytes 2-3/10").withStatus(http.StatusPartialContent)},
		"changed":  {send, "", named("a.txt", "Range", "bytes=2-3", "If-Range", `"old"`), answer{body: "0123456789"}},
		"cached":   {send, "", named("a.txt", "If-None-Match", "*"), answer{status: http.StatusNotModified}},
		"missing":  {send, "", named("b.txt"), refused(http.StatusNotFound)},
		"hidden":   {send, "", named(".env"), refused(http.StatusNotFound)},
		"upwards":  {send, "", named("a/../../handler.js"), refused(http.StatusForbidden)},
		"joined":   {"res.sendFile(__dirname + '/public/' + req.query.name)", "", named("../handler.js"), refused(http.StatusForbidden)},
		"absolute": {"res.sendFile(__dirname + '/public/index.html')", "", request{}, answer{body: "home"}},
		"callback": {"res.sendFile(__dirname + '/gone', error => res.send(error.code))", "", request{}, answer{body: "ENOENT"}},
		"download": {"res.download('public/a.txt', 'b.txt')", "", request{}, headed("0123456789", "Content-Disposition", "attachment; filename=b.txt")},
	} {
		t.Run(name, func(t *testing.T) { s.eval(c.js, "", c.request).expect(t, c.want) })
	}
}

func TestBottleResponse(t *testing.T) {
	t.Parallel()
	sets := func(statements, name, value string) evalCase {
		return evalCase{py: "r = bottle.HTTPResponse()\n" + statements + "\nr", want: headed("", name, value)}
	}
	evalAll(t, map[string]evalCase{
		"cookies": sets("r.set_cookie('a', 'b;c', max_age=datetime.timedelta(1), httponly=True, secure=False, samesite='Lax'); r.delete_cookie('d')",
			"Set-Cookie", `a="b\073c"; HttpOnly; Max-Age=86400; SameSite=lax|d=""; expires=Thu, 01 Jan 1970 00:00:00 GMT; Max-Age=-1`),
		"signed cookie": {
			py:   "r = bottle.HTTPResponse(); r.set_cookie('s', {'a': 1}, secret='k'); req['HTTP_COOKIE'] = r.headerlist[-1][1]\nreq.get_cookie('s', secret='k')",
			want: answer{body: `{"a":1}`},
		},
		"as a dictionary":       sets("r['x_a'] = 1; r['X-A'] = 2; r.add_header('x-a', 3)", "X-A", "2|3"),
		"expires":               sets("r.expires = datetime.date(2020, 1, 2)", "Expires", "Thu, 02 Jan 2020 00:00:00 GMT"),
		"status":                {py: "r = bottle.HTTPResponse(status=404)\n[r.status, r.status_code, 0]", want: answer{body: `["404 Not Found",404,0]`}},
		"charset":               {py: "bottle.HTTPResponse('é', content_type='text/plain; charset=latin1')", want: answer{body: "\xe9"}},
		"raised by a generator": {py: "(bottle.abort(409, 'no') for _ in 'a')", want: answer{status: http.StatusConflict, body: "no"}},
		"a 500 hides its text":  {py: "bottle.abort(500, 'the password is wrong')", want: internalError},
		// Kyma escapes the text, and puts it into a page.
		"an error is not HTML": {
			py: "bottle.abort(400, '<script>')", want: headed("<script>", "Content-Type", "text/plain; charset=utf-8").withStatus(http.StatusBadRequest),
		},
	})
}

// The packages here only have the shape of Express and Bottle, as a test reaches no registry.
func TestUsesTheLibraryThatAFunctionImports(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]string{"5.1.0": "real", "4.21.0": "own"} {
		t.Run("Express "+version, func(t *testing.T) {
			t.Parallel()
			s := start(t, node, files{
				"handler.mjs":                       "import 'express'\nexport const main = ({extensions: {response}}) => response.app ? 'own' : response.render('real')",
				"node_modules/express/package.json": `{"version": "` + version + `"}`,
				"node_modules/express/index.js": `
const http = require('http')
module.exports = () => ({
  request: Object.create(http.IncomingMessage.prototype),
  response: {__proto__: http.ServerResponse.prototype, send(text) { this.end(text) }, render: (view, _, done) => setImmediate(done, null, view)},
})`,
			})
			s.load(nil)
			s.send(request{}).expect(t, answer{body: want})
		})
	}
	t.Run("Bottle", func(t *testing.T) {
		t.Parallel()
		s := start(t, python, files{
			"handler.py": `
import bottle
def main(event, context):
    bottle.response.status_code += 1
    return bottle.request.environ["PATH_INFO"]`,
			".packages/bottle.py": `
class BaseRequest: pass
class LocalRequest:
    def bind(self, environ): self.environ = environ
class LocalResponse:
    def bind(self): self.status_code, self.headers, self.headerlist = 200, {}, [("Set-Cookie", "a=1")]
request, response = LocalRequest(), LocalResponse()`,
		})
		s.load(nil)
		for _, path := range []string{"/a", "/b"} {
			s.send(request{target: path}).expect(t, headed(path, "Set-Cookie", "a=1").withStatus(http.StatusCreated))
		}
	})
}

func TestNumbersThatJSONLacksAreNull(t *testing.T) {
	t.Parallel()
	evalAll(t, map[string]evalCase{"as values and keys": {
		js: "({a: [NaN, -Infinity, 1.5], [Infinity]: 1})", py: "{'a': [float('nan'), -1e999, 1.5], 1e999: 1}",
		want: answer{body: `{"a":[null,null,1.5],"Infinity":1}`},
	}})
}
