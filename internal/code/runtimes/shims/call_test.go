//go:build e2e

package shims_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	jsonType       = "application/json"
	formType       = "application/x-www-form-urlencoded"
	structuredType = "application/cloudevents+json"

	// These handlers evaluate the code in the query's "do", so that one process serves a table of cases.
	// In Python its last line is the result.
	evalJS = `
exports.main = (event, context, respond) => {
  const fs = require('fs'), stream = require('stream'), {request: req, response: res} = event.extensions
  return eval(req.query.do)
}`
	evalPython = `
import asyncio, bottle, dataclasses, datetime, decimal, io, os, pickle, sys, tempfile, uuid
def fail(error): raise error
async def later(value): return value
def main(event, context):
    req = event["extensions"]["request"]
    scope = globals() | locals()
    *statements, last = req.query.do.split("\n")
    exec("\n".join(statements), scope)
    return eval(last, scope)`
)

// evalCase is code for each runtime that it applies to, the request that runs it, and the answer.
type evalCase struct {
	js, py  string
	request request
	want    answer
}

func (s *shim) eval(js, py string, r request) answer {
	separator := "?"
	if strings.Contains(r.target, "?") {
		separator = "&"
	}
	r.target += separator + "do=" + url.QueryEscape(map[*language]string{node: js, python: py}[s.lang])
	return s.send(r)
}

func evalAll(t *testing.T, cases map[string]evalCase) {
	t.Helper()
	inBoth(t, evalJS, evalPython, func(s *shim) {
		t := s.t
		s.load(nil)
		for name, c := range cases {
			if s.lang == node && c.js != "" || s.lang == python && c.py != "" {
				t.Run(name, func(t *testing.T) { s.eval(c.js, c.py, c.request).expect(t, c.want) })
			}
		}
	})
}

func TestWhatAHandlerSees(t *testing.T) {
	t.Parallel()
	const js, py = "event.data", "event['data']"
	large := strings.Repeat("é世", 200_000)
	evalAll(t, map[string]evalCase{
		"JSON":       {js, py, typed(jsonType+"; charset=utf-8", `{"a":["é",1]}`), answer{body: `{"a":["é",1]}`}},
		"JSON text":  {js, py, typed(jsonType, `"é"`), answer{body: "é"}},
		"text":       {"[event.data, 1]", "[event.data, 1]", typed("text/plain", "世界"), answer{body: `["世界",1]`}},
		"charset":    {js, py, typed("text/plain; charset=ISO-8859-1", "\xe9"), answer{body: "é"}},
		"large text": {js, py, typed("text/plain", large), answer{body: large}},
		"bytes":      {js, py, typed("image/png", "\xff\x00\x80"), answer{body: "\xff\x00\x80"}},
		"no body":    {"event.data === undefined", "event.data is None", request{}, answer{body: "true"}},
		"form": {
			"", "[req.forms.getall('a'), req.params['a'], req.forms.gone]", typed(formType, "a=1&a=%C3%A9"),
			answer{body: `[["1","é"],"é",""]`},
		},
		"multipart": {
			"", "[req.forms.a, req.files.f.raw_filename, req.files.f.file.read()]",
			typed("multipart/form-data; boundary=X", "--X\r\nContent-Disposition: form-data; name=a\r\n\r\né\r\n"+
				"--X\r\nContent-Disposition: form-data; name=f; filename=ö.bin\r\n\r\n\xff\r\n\x00\r\n--X--\r\n"),
			answer{body: "éö.bin\xff\r\n\x00"},
		},
		"request": {
			"[req.method, req.path, req.query.q, req.get('X-A'), req.is('json') === 'json']",
			"[req.method, req.path, req.query['q'], req.headers['x-a'], req.json == 1]",
			request{http.MethodPut, "/healthz?q=%C3%A9+b", "1", headers{"X-A": "b", "Content-Type": jsonType}},
			answer{body: `["PUT","/healthz","é b","b",true]`},
		},
		"context": {
			"['function-name', 'namespace', 'runtime', 'timeout'].map(key => context[key])",
			"[context[key] for key in ('function-name', 'namespace', 'runtime', 'timeout')]",
			request{headers: headers{"Fnfleet-Timeout": "2.5"}}, answer{body: `["greet","shop","test",2.5]`},
		},
		"the agent's headers": {
			"/fnfleet/i.test(JSON.stringify([req.headers, req.rawHeaders, req.headersDistinct]))",
			"'fnfleet' in str([*req.headers, *req.environ]).lower()",
			request{headers: headers{"Fnfleet-Timeout": "1", "Fnfleet-Payload-Limit": "9"}}, answer{body: "false"},
		},
		"tracer": {
			"event.tracer.startActiveSpan('a', span => span.setAttribute('b', 1).isRecording())",
			"event.tracer.start_as_current_span('a').__enter__().is_recording()",
			request{}, answer{body: "false"},
		},
		"trace id": {
			"event.tracer.startSpan('a').spanContext().traceId", "f'{event.tracer.start_span(1).get_span_context().trace_id:x}'",
			with("Traceparent", "00-"+strings.Repeat("a", 32)+"-"+strings.Repeat("b", 16)+"-01"), answer{body: strings.Repeat("a", 32)},
		},
	})
}

func TestReceivesCloudEvents(t *testing.T) {
	t.Parallel()
	const (
		js   = "['ce-type', 'ce-source', 'ce-id', 'ce-team', 'data'].map(key => event[key])"
		py   = "[event[key] for key in ('ce-type', 'ce-source', 'ce-id', 'ce-team', 'data')]"
		head = `{"specversion":"1.0","type":"sold","source":"/shop","id":"7","team":"a",`
		want = `["sold","/shop","7","a",{"n":"é"}]`
	)
	binary := request{body: `{"n":"é"}`, headers: headers{
		"Content-Type": jsonType, "Ce-Type": "sold", "Ce-Source": "/shop", "Ce-Id": "7", "Ce-Team": "a",
	}}
	evalAll(t, map[string]evalCase{
		"binary":     {js, py, binary, answer{body: want}},
		"structured": {js, py, typed(structuredType+"; charset=utf-8", head+`"data":{"n":"é"}}`), answer{body: want}},
		"base64":     {"event.data", "event.data", typed(structuredType, head+`"data_base64":"/wA="}`), answer{body: "\xff\x00"}},
		"no time":    {"Date.parse(event['ce-time']) > 0", "datetime.datetime.fromisoformat(event['ce-time']).year > 2000", binary, answer{body: "true"}},
		"JSON with no type": {
			"", "event.data['n']", request{body: `{"n":"é"}`, headers: headers{"Ce-Type": "sold", "Ce-Source": "/shop"}}, answer{body: "é"},
		},
		"response event": {
			"event.buildResponseCloudEvent('8', 'paid', 'a').source", "event.buildResponseCloudEvent('8', 'paid', 'a')['source']",
			binary, answer{body: "/shop"},
		},
	})
}

func TestEmitsCloudEvents(t *testing.T) {
	t.Parallel()
	inBoth(t, evalJS, evalPython, func(s *shim) {
		t := s.t
		events := make(chan map[string]any, 2)
		publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var event map[string]any
			err := json.NewDecoder(r.Body).Decode(&event)
			if err != nil || !strings.HasPrefix(r.Header.Get("Content-Type"), structuredType) || event["type"] != "sold" {
				w.WriteHeader(http.StatusBadRequest)
			}
			events <- event
		}))
		defer publisher.Close()
		s.load(map[string]string{"PUBLISHER_PROXY_ADDRESS": publisher.URL})

		const emit = "event.emitCloudEvent('sold', '/shop', {'n': 'é'}, {'team': 'a'})"
		s.eval(emit+".then(() => {})", emit, request{}).expect(t, answer{})
		got := testkit.Receive(t, "the event", events)
		want := map[string]any{
			"specversion": "1.0", "type": "sold", "source": "/shop", "team": "a", "id": got["id"], "time": got["time"],
			"datacontenttype": jsonType, "data": map[string]any{"n": "é"},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("event (-want +got):\n%s", diff)
		}

		const refused = "event.emitCloudEvent('lost', '/shop', 'a')"
		s.eval(refused, refused, request{}).expect(t, internalError)
	})
}

var internalError = answer{status: http.StatusInternalServerError, body: "Internal server error"}

func TestWhatAHandlerAnswers(t *testing.T) {
	t.Parallel()
	const setters = "event.setResponseStatus(201), event.setResponseHeader('X-A', 1), event.setResponseContentType('image/png')"
	withType := func(contentType, body string) answer {
		return answer{body: body, headers: headers{"Content-Type": contentType}}
	}
	created := answer{status: http.StatusCreated, body: "a", headers: headers{"X-A": "1", "Content-Type": "image/png"}}
	evalAll(t, map[string]evalCase{
		"nothing":      {js: "null", py: "None"},
		"number":       {js: "0", py: "0", want: answer{body: "0"}},
		"later":        {js: "Promise.resolve('é')", py: "later('é')", want: answer{body: "é"}},
		"bytes":        {js: "Buffer.from([255])", py: `b'\xff'`, want: withType("application/octet-stream", "\xff")},
		"empty list":   {js: "[]", py: "[]", want: answer{body: "[]"}},
		"list of text": {js: "['a', 'b']", py: "['a', 'b']", want: answer{body: `["a","b"]`}},
		"setters":      {js: setters + ", 'a'", py: "[" + setters + ", 'a'][-1]", want: created},
		"HEAD":         {js: "'a'", py: "'a'", request: request{method: http.MethodHead}},
		"no content":   {js: "res.status(204), 'a'", py: "'a', 204", want: answer{status: http.StatusNoContent}},
		"not JSON":     {js: "1n", py: "{'a': object()}", want: internalError},
		"line breaks":  {js: `res.set('A', 'b\r\nC: d')`, py: `event.setResponseHeader('A', 'b\r\nC: d')`, want: internalError},
		"header's bytes": {
			"res.set('X-A', req.get('X-A')), 'é'", "event.setResponseHeader('X-A', req.get_header('X-A')) or 'é'",
			request{headers: headers{"X-A": "世"}}, answer{body: "é", headers: headers{"X-A": "世"}},
		},

		"object":         {js: "({a: 1})", want: withType("application/json; charset=utf-8", `{"a":1}`)},
		"send":           {js: "res.status(201).set({'X-A': 1}).type('png').send(Buffer.from('a'))", want: created},
		"third argument": {js: "respond('a', 201, {'X-A': 1, 'Content-Type': 'png'})", want: created},
		"write":          {js: "res.write('a'), 'b'", want: answer{body: "ab"}},
		"sendStatus":     {js: "res.sendStatus(404)", want: answer{status: http.StatusNotFound, body: "Not Found"}},
		"thrown text":    {js: "throw 'nö'", want: answer{status: http.StatusInternalServerError, body: "nö"}},
		"stale length":   {js: "res.set('Content-Length', 1), null.a", want: internalError},

		"dict":         {py: "{'a': 1}", want: withType(jsonType, `{"a":1}`)},
		"lines":        {py: "bottle.HTTPResponse(['a', 'b'], content_type='text/csv')", want: withType("text/csv", "ab")},
		"chunks":       {py: "(each for each in 'ab')", want: withType("text/html; charset=UTF-8", "ab")},
		"file":         {py: "io.BytesIO(b'a')", want: answer{body: "a"}},
		"HTTPResponse": {py: "bottle.HTTPResponse('a', '201 Made', {'x-a': 1}, content_type='image/png')", want: created},
		"abort":        {py: "bottle.abort(404, 'no')", want: answer{status: http.StatusNotFound, body: "no"}},
		"exit":         {py: "sys.exit(1)", want: internalError},
		"two cookies": {
			js: "void res.append('Set-Cookie', 'a=1').append('Set-Cookie', 'b=2')",
			py: "bottle.HTTPResponse(headers=[('Set-Cookie', 'a=1'), ('Set-Cookie', 'b=2')])",

			want: answer{headers: headers{"Set-Cookie": "a=1|b=2"}},
		},
	})
}

func TestRefusesBadBodies(t *testing.T) {
	t.Parallel()
	inBoth(t, commonJS, pythonMain, func(s *shim) {
		t := s.t
		s.load(map[string]string{"REQ_MB_LIMIT": "0.5", "FUNC_MEMFILE_MAX": "524288"})
		s.send(typed(jsonType, "{")).expectLine(t, http.StatusBadRequest, "cannot read the body as application/json")
		badCharset := map[*language]int{node: http.StatusUnsupportedMediaType, python: http.StatusBadRequest}[s.lang]
		s.send(typed("text/plain; charset=none", "a")).expectLine(t, badCharset, "cannot read ")
		s.send(typed(structuredType, "null")).expectLine(t, http.StatusBadRequest, "a CloudEvent needs a type")
		full := strings.Repeat("a", 1<<19)
		s.send(request{body: full + "a"}).expectLine(t, http.StatusRequestEntityTooLarge, "the body is over 524288 bytes")
		s.send(request{body: full}).expect(t, answer{body: "found"})
	})
}

func TestPrintsTheStack(t *testing.T) {
	t.Parallel()
	inBoth(t, evalJS, evalPython, func(s *shim) {
		t := s.t
		s.load(nil)
		thrower := typed("text/plain", "1+1 ≠ 100%")
		thrower.headers["Fnfleet-Log-Tag"] = "7"
		s.eval("throw Error(event.data)", "fail(ValueError(event.data))", thrower).expect(t, internalError)
		if stack := byTag(t, s.printed())["7"]; !strings.Contains(stack, thrower.body) || !strings.Contains(stack, "handler"+s.lang.extension) {
			t.Errorf("the stack lacks the message or the file:\n%s", stack)
		}
	})
}

func TestKymasFunctionsHaveTheirListsJoined(t *testing.T) {
	t.Parallel()
	s := start(t, python, files{"handler.py": evalPython})
	s.load(map[string]string{"FUNC_JOIN_LISTS": "true"})
	s.eval("", "['a', 'b']", request{}).expect(t, answer{body: "ab"})
}
