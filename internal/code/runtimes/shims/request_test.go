//go:build e2e

package shims_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// The values in this file are those of Kyma's runtimes, with Express 5 and Bottle 0.13, unless a case says otherwise.

func gzipped(contentType, text string) request {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	testkit.Must(io.WriteString(w, text))
	_ = w.Close()
	return request{headers: headers{"Content-Type": contentType, "Content-Encoding": "GZIP"}, body: out.String()}
}

// multipart returns a form whose parts are each given from the parameters of Content-Disposition on.
func multipart(parts ...string) request {
	const head = "--X\r\nContent-Disposition: form-data; "
	return typed("multipart/form-data; boundary=X", head+strings.Join(parts, "\r\n"+head)+"\r\n--X--\r\n")
}

func TestReadsBodies(t *testing.T) {
	t.Parallel()
	const js, py = "({data: event.data})", "{'data': event.data}"
	data := func(value string) answer { return answer{body: `{"data":` + value + `}`} }
	form := func(body, want string) evalCase { return evalCase{js, "", typed(formType, body), data(want)} }
	evalAll(t, map[string]evalCase{
		"byte order mark":   {js, py, typed(jsonType, "\uFEFF[1]"), data("[1]")},
		"JSON in UTF-16":    {js, py, typed(jsonType+"; charset=utf-16", "\xfe\xff\x001"), data("1")},
		"JSON in Latin-1":   {js, py, typed(jsonType+"; charset=latin1", "\"\xe9\""), data(`"é"`)},
		"UTF-32":            {js, py, typed("text/plain; charset=utf-32", "\xff\xfe\x00\x00\x00\xf6\x01\x00"), data(`"😀"`)},
		"Latin-1":           {js, py, typed("text/plain; charset=iso-8859-1", "\x80"), data("\"\u0080\"")},
		"Windows-1252":      {js, py, typed(`text/plain; charset="Windows-1252"`, "\x80"), data(`"€"`)},
		"gzip":              {js, "", gzipped(jsonType, "[1]"), data("[1]")},
		"a type in a GET":   {js, "", with("Content-Type", jsonType), answer{body: "{}"}},
		"empty form":        form("", "{}"),
		"nested form":       form("a=%C3%A9&a=2&b[c]=3&d[]=4&d[]=5&e[0][f]=6", `{"a":["é","2"],"b":{"c":"3"},"d":["4","5"],"e":[{"f":"6"}]}`),
		"indexes with gaps": form("a[9]=x&a[2]=y&b[999999999]=z", `{"a":["y","x"],"b":{"999999999":"z"}}`),
		"indexes and keys":  form("a[0]=x&a[length]=y&b=1&b[c]=2", `{"a":{"0":"x","length":"y"},"b":["1",{"c":"2"}]}`),
		"prototypes":        form("__proto__[a]=1&b[__proto__][c]=2", `{"b":{}}`),
		"bad escapes":       form("a=%E9+b&c=100%", `{"a":"%E9 b","c":"100%"}`),
		"form in Latin-1": {
			"event.data.a", "req.forms.getunicode('a', encoding='latin1')", typed(formType+"; charset=iso-8859-1", "a=%E9"), answer{body: "é"},
		},
		"unknown encoding": {
			js, "", request{body: "a", headers: headers{"Content-Encoding": "lzma"}},
			answer{status: http.StatusUnsupportedMediaType, body: `cannot read a body with the encoding "lzma"; use gzip, deflate or br`},
		},
	})
}

// Kyma's runtimes have limits on all of these.
func TestTheFleetsLimitsAreTheOnlyOnes(t *testing.T) {
	t.Parallel()
	const count = 2500
	var fields []string
	many := headers{}
	for i := range count {
		fields = append(fields, fmt.Sprintf("k%d=1", i))
		many[fmt.Sprint("K", i)] = "1"
	}
	all, counted := strings.Join(fields, "&"), answer{body: fmt.Sprint(count)}
	bomb := gzipped("text/plain", strings.Repeat("a", 1001))
	bomb.headers["Fnfleet-Payload-Limit"] = "1000"
	evalAll(t, map[string]evalCase{
		"body": {
			"event.data.length", "len(event.data)",
			request{body: strings.Repeat("a", 17<<20), headers: headers{"Fnfleet-Payload-Limit": "33554432"}}, answer{body: fmt.Sprint(17 << 20)},
		},
		"form":  {"Object.keys(event.data).length", "len(req.forms)", typed(formType, all), counted},
		"query": {"Object.keys(req.query).length - 1", "len(req.query) - 1", request{target: "/?" + all}, counted},
		"headers": {
			"Object.keys(req.headers).filter(name => name[0] === 'k').length", "sum(name[0] == 'K' for name in req.headers)",
			request{headers: many}, counted,
		},
		"context": {
			"context['body-size-limit']", "context['body-size-limit'] >> 20", with("Fnfleet-Payload-Limit", "3145728"), answer{body: "3"},
		},
		"inflated body": {
			"1", "", bomb, answer{status: http.StatusRequestEntityTooLarge, body: "the body is over 1000 bytes; --max-payload sets the limit"},
		},
	})
}

func TestExpressRequest(t *testing.T) {
	t.Parallel()
	is := func(js string, r request, want string) evalCase { return evalCase{js, "", r, answer{body: want}} }
	evalAll(t, map[string]evalCase{
		"address": is("[req.params, req.protocol, req.secure, req.ip, req.ips, req.hostname, req.subdomains]",
			request{target: "/a%20b/c"}, `[{"path":["","a b","c"]},"http",false,"127.0.0.1",[],"function",[]]`),
		"headers": is("[req.get('Referrer'), req.xhr, req.res === res]", with("Referer", "a", "X-Requested-With", "XMLHttpRequest"), `["a",true,true]`),
		"is": is("[req.is('+json'), req.is('json'), req.is('html', 'application/*'), req.is('nothing')]",
			typed("application/a+json", "1"), `["application/a+json",false,"application/a+json",false]`),
		"is with no body": is("[req.is('json')]", with("Content-Type", jsonType), "[null]"),
		"accepts": is("[req.accepts(), req.accepts('html', 'json', 'text'), req.accepts('html')]",
			with("Accept", "*/*;q=0.1, text/*;q=0.5, text/html;q=0"), `[["text/*","*/*"],"text",false]`),
		"encodings": is("[req.acceptsEncodings(), req.acceptsEncodings('br', 'gzip')]",
			with("Accept-Encoding", "gzip, br;q=0.5"), `[["gzip","br","identity"],"gzip"]`),
		"languages": is("[req.acceptsLanguages('fr', 'en-GB', 'de'), req.acceptsCharsets('utf-8')]",
			with("Accept-Language", "de-CH, en;q=0.5"), `["de","utf-8"]`),
		"ranges": is("[req.range(10, {combine: true}), req.range(0)]",
			with("Range", "bytes=-2,0-1,1-4"), `[[{"start":8,"end":9},{"start":0,"end":4}],-1]`),
	})
}

func TestBottleRequest(t *testing.T) {
	t.Parallel()
	is := func(py string, r request, want string) evalCase { return evalCase{"", py, r, answer{body: want}} }
	cookies := func(header, want string) evalCase { return is("dict(req.cookies)", with("Cookie", header), want) }
	const save = "folder = tempfile.TemporaryDirectory(); upload = req.files.f; upload.save(folder.name)\n"
	upload := multipart("name=f; filename=\"../my fü.png\"\r\nContent-Type: image/png\r\n\r\n\xff\r\n--Xa\r")
	truncated := upload
	truncated.body = strings.TrimSuffix(upload.body, "--X--\r\n")
	evalAll(t, map[string]evalCase{
		// Kyma loses every cookie of the first three.
		"JSON in a cookie":  cookies(`prefs={"theme":"dark"}; session=kept`, `{"prefs":"{\"theme\":\"dark\"}","session":"kept"}`),
		"odd cookie names":  cookies("a/b=1; flag; path=2; session=kept", `{"a/b":"1","path":"2","session":"kept"}`),
		"an unclosed quote": cookies(`a="b; session=kept; c=d"`, `{"a":"\"b","session":"kept","c":"d\""}`),
		"a quoted cookie":   cookies(`a="b\073 c"`, `{"a":"b; c"}`),
		"a signed cookie": is("{key: req.get_cookie('s', 'no', secret=key) for key in 'kx'}",
			with("Cookie", `s="!97oCpNFAqCxd79jWoxIiwrIR8kOlw9NMMuFB6eRbKqg=?gAWVDQAAAAAAAABdlCiMAXOUjAF2lGUu"`), `{"k":"v","x":"no"}`),

		"save":          is(save+"open(folder.name + '/my-fu.png', 'rb')", upload, "\xff\r\n--Xa\r"),
		"save and read": is(save+"upload.save(folder.name, overwrite=True) or upload.file", upload, "\xff\r\n--Xa\r"),
		"save twice":    {"", save + "upload.save(folder.name)", upload, internalError},
		"an upload": is("{'is': [req.files.f.raw_filename, req.files.f.content_type, req.files.f.get_header('content-type')]}",
			upload, `{"is":["../my fü.png","image/png","image/png"]}`),
		"an uploaded message": is("req.files.f.file", multipart("name=f; filename=a\r\nContent-Type: message/rfc822\r\n\r\nA: b\n\nc"), "A: b\n\nc"),
		"a field's charset":   is("req.forms.a", multipart("name=a\r\nContent-Type: text/plain; charset=latin1\r\n\r\n\xe9"), "é"),
		"a truncated upload": {
			"", "req.files", truncated,
			answer{status: http.StatusBadRequest, body: "cannot read the body as multipart/form-data: it ends before its last boundary"},
		},

		"the caller": is("[req.auth, req.remote_route, req.is_xhr, req.content_length, req.urlparts.scheme]",
			with("Authorization", "Basic dTpwOnE=", "X-Forwarded-For", "a, b", "X_Forwarded_For", "c", "X-Forwarded-Proto", "https"),
			`[["u","p:q"],["a","b"],false,-1,"https"]`),
		"environ": is("[req['REQUEST_METHOD'], req.environ['HTTP_X_A'], req.headers['x_a'], 'HTTP_X_B' in req]", with("X-A", "é"), `["GET","Ã©","é",false]`),
		"paths":   is("req.path_shift()\n{req.script_name: req.path}", request{target: "/a%20b/c%2Fd"}, `{"/a b/":"/c%2Fd"}`),
		"fields": is("req.query['a'] = '3'\n[req.query.getall('a'), req.query.get('a', index=0, type=int), req.query.pop('b'), 'b' in req.query]",
			request{target: "/?a=1&a=2&b"}, `[["1","2","3"],1,"",false]`),
		"pickled": is("pickle.loads(pickle.dumps(req)).json", typed(jsonType, "[1]"), "[1]"),
	})
}

func TestAnUploadKeepsTheLettersOfItsName(t *testing.T) {
	t.Parallel()
	s := start(t, python, files{"handler.py": evalPython})
	s.load(nil)
	for sent, want := range map[string]string{
		"報告.pdf": "報告.pdf", "../мой отчёт?.pdf": "мой-отчёт.pdf", "हिंदी.txt": "हिंदी.txt", "한글.txt": "한글.txt",
		"．．／é\u202e.txt": "e.txt", "..": "empty", strings.Repeat("報", 100): strings.Repeat("報", 85),
	} {
		form := "--X\r\nContent-Disposition: form-data; name=f; filename=\"" + sent + "\"\r\n\r\na\r\n--X--\r\n"
		s.eval("", "req.files.f.filename", typed("multipart/form-data; boundary=X", form)).expect(t, answer{body: want})
	}
}
