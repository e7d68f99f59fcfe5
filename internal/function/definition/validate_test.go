package definition_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func wantExplained(t *testing.T, err error, place, cause, fix string) {
	t.Helper()
	if err == nil {
		t.Fatal("got no error")
	}
	rest, placed := strings.CutPrefix(err.Error(), place)
	gotCause, gotFix, _ := strings.Cut(rest, "; ")
	if !placed || !strings.Contains(gotCause, cause) || !strings.Contains(gotFix, fix) || strings.ContainsAny(rest, "\r\n") {
		t.Errorf("got %q, want one line that starts with %q, with the cause %q and the fix %q", err, place, cause, fix)
	}
}

func TestErrors(t *testing.T) {
	// with puts lines into a valid definition, from line 6 on.
	with := func(lines ...string) string { return document("fn", append([]string{"command: [cat]"}, lines...)...) }
	withImage := func(lines ...string) string { return document("fn", append([]string{"image: fn:v1"}, lines...)...) }
	// withSource puts lines into a function with source, from line 7 on.
	withSource := func(runtime string, lines ...string) string {
		return document("fn", append([]string{"source: {inline: {handler.js: code}}", "runtime: " + runtime}, lines...)...)
	}
	withGit := func(fields string) string {
		return document("fn", "runtime: nodejs", "source:", "  git: {url: 'https://example.com/a.git', "+fields+"}")
	}
	for name, tc := range map[string]struct {
		text       string
		line       int
		cause, fix string
	}{
		"a tab":                {with("pods:\n\tmax: 1"), 7, "invalid YAML", "spaces"},
		"an open bracket":      {document("fn", "command: [cat"), 5, "invalid YAML", "close the bracket"},
		"an open quote":        {with(`workingDir: "/srv`), 6, "invalid YAML", "close the quote"},
		"an unknown anchor":    {with("timeout: *slow"), 6, "invalid YAML", "define the anchor"},
		"Latin-1":              {with("workingDir: caf\xe9 au lait"), 6, "invalid YAML", "UTF-8"},
		"a repeated key":       {with("command: [tac]"), 6, `"command" appears twice`, "remove one"},
		"a missing separator":  {with() + with(), 6, "appears twice", "---"},
		"an unfilled template": {with("timeout: {{ .Timeout }}"), 6, "not a plain value", "template"},

		"not a mapping":       {"hello\n", 1, `kind ""`, "kind: Function"},
		"another resource":    {"apiVersion: v1\nkind: ConfigMap\n", 1, `"ConfigMap"`, "kind: Function"},
		"a misspelt kind":     {strings.Replace(with(), "Function", "function", 1), 2, `"function"`, "kind: Function"},
		"in a later document": {with() + "---\n" + document("b", "comand: [cat]"), 11, "spec.comand is an unknown field", "command"},
		"a misplaced field":   {with() + "timeout: 5s\n", 6, "timeout is an unknown field", "apiVersion, kind, metadata, spec"},
		"a key of two lines":  {with(`"a\nb": 1`), 6, "unknown field", "command"},

		"text for a list":      {document("fn", "command: tr a-z A-Z"), 5, `spec.command is "tr a-z A-Z"`, "write a list"},
		"a mapping for a list": {with("env: {A: b}"), 6, "spec.env is a mapping", "write a list"},
		"a mapping for text":   {document("fn", "command:", "- echo", "- note: this"), 7, "spec.command[1] is a mapping", "quotes"},
		"a bare retry":         {with("retry:"), 6, "spec.retry", "{max: 3}"},
		"a rate in words":      {with("rate: 10/sec"), 6, `spec.rate is "10/sec"`, "10/s"},
		"too high a rate":      {with("perKey: {rate: 20000/s}"), 6, "spec.perKey.rate", "10000/s"},
		"a short maxBackoff":   {with("retry: {backoff: 1m, maxBackoff: 1s}"), 6, "spec.retry.backoff", "to 1s"},
		"text for a mapping":   {with("env: [A=b]"), 6, `spec.env[0] is "A=b"`, "name: value"},
		"no unit":              {with("timeout: 60"), 6, `spec.timeout is "60"`, "unit"},
		"not a boolean":        {with("startAhead: maybe"), 6, `spec.startAhead is "maybe"`, "true or false"},
		"a quoted null":        {with(`startAhead: "null"`), 6, `spec.startAhead is "null"`, "true or false"},
		"a list for a boolean": {with("startAhead: [true]"), 6, "spec.startAhead is a list", "true or false"},
		"a fraction":           {with("maxAttempts: 1.5"), 6, `spec.maxAttempts is "1.5"`, "whole number"},
		"a huge number":        {with("maxQueued: 99999999999"), 6, "spec.maxQueued", "nine digits"},

		"a bad name":            {document("My_Fn", "command: [cat]"), 3, `metadata.name is "My_Fn"`, "lower-case"},
		"no name":               {document("", "command: [cat]"), 3, `metadata.name is ""`, "lower-case"},
		"no spec":               {typeLines + "metadata: {name: fn}\n", 1, "spec.command is missing", "name the program"},
		"no command":            {document("fn", "timeout: 5s"), 4, "spec.command is missing", "name the program"},
		"an empty program":      {document("fn", `command: [""]`), 5, "spec.command is missing", "name the program"},
		"NUL in a command":      {document("fn", `command: [echo, "\0"]`), 5, "NUL", "remove it"},
		"an unknown protocol":   {with("protocol: grpc"), 6, `spec.protocol is "grpc"`, "krm, stdio, crossplane or http"},
		"an unknown built-in":   {document("fn", "builtin: nope"), 5, `spec.builtin is "nope"`, "set-namespace"},
		"built-in and command":  {with("builtin: set-namespace"), 6, "spec.builtin", "remove command"},
		"a bad variable":        {with("env:", "- name: A=b"), 7, `spec.env[0] has the name "A=b"`, "without '='"},
		"NUL in a variable":     {with(`env: [{name: A, value: "\0"}]`), 6, "NUL", "remove it"},
		"a repeated variable":   {with("env:", "- name: A", "- name: A"), 8, "sets A a second time", "remove one"},
		"a tag in a match":      {with("matches:", "- image: example.com/fn:v1"), 7, `"example.com/fn:v1"`, "under versions"},
		"a match with no image": {with("matches:", "- versions: '1'"), 7, `the image ""`, "write a repository"},
		"a bad range":           {with("matches:", "- {image: example.com/fn, versions: latest}"), 7, `"latest"`, "semver range"},

		"an endpoint with no port":    {document("fn", "endpoint: example.com"), 5, `spec.endpoint is "example.com"`, "HOST:PORT"},
		"an endpoint that is a URL":   {document("fn", "endpoint: https://example.com:443"), 5, "spec.endpoint", "spec.tls"},
		"an endpoint and an image":    {withImage("endpoint: a:1"), 6, "spec.endpoint", "remove image"},
		"an endpoint for stdio":       {document("fn", "endpoint: a:1", "protocol: stdio"), 6, "no endpoint speaks", "crossplane"},
		"an endpoint to keep warm":    {document("fn", "endpoint: a:1", "pods: {min: 1}"), 6, "spec.pods.min", "remove it"},
		"an image for Crossplane":     {document("fn", "endpoint: a:1", "protocol: crossplane", "endpointImage: a"), 7, "spec.endpointImage", "krm"},
		"TLS with no endpoint":        {with("tls: {}"), 6, "spec.tls", "set spec.endpoint"},
		"TLS with no value":           {document("fn", "endpoint: a:1", "tls:"), 6, `spec.tls is ""`, "{}"},
		"a shared program":            {with("sharedProcess: true"), 6, "spec.sharedProcess", "remove it"},
		"a server started ahead":      {with("protocol: crossplane", "startAhead: true"), 7, "spec.startAhead", "spec.pods.min"},
		"a port for a command":        {with("protocol: crossplane", "port: 1"), 7, "spec.port", "remove it"},
		"the agent's port":            {withImage("protocol: crossplane", "port: 9446"), 7, "the agent's", "another"},
		"a cache with no value":       {with("cache:"), 6, `spec.cache is ""`, "{}"},
		"a cache that is true":        {with("cache: true"), 6, `spec.cache is "true"`, "{}"},
		"a cache's size with no unit": {with("cache: {maxSize: 64}"), 6, "is 64 bytes", "32Mi"},
		"a cache for no time":         {with("cache: {ttl: 0s}"), 6, "spec.cache.ttl", "1ms"},

		"a malformed image":             {document("fn", "image: Acme/Fn v1"), 5, `spec.image is "Acme/Fn v1"`, "lower case"},
		"an image with a scheme":        {document("fn", "image: https://example.com/fn"), 5, "spec.image", "REPOSITORY"},
		"built-in and image":            {withImage("builtin: set-namespace"), 6, "spec.builtin", "image"},
		"args with no image":            {with("args: [-n]"), 6, "spec.args", "spec.command"},
		"a setting with no image":       {with("serviceAccountName: a"), 6, "spec.serviceAccountName", "set spec.image"},
		"a secret with no image":        {with("env:", "- {name: A, valueFrom: {secretKeyRef: {name: a, key: b}}}"), 7, "spec.env[0].valueFrom", "set spec.image"},
		"a relative folder in an image": {withImage("workingDir: srv"), 6, "spec.workingDir", "absolute"},
		"not a quantity":                {withImage("resources: {limits: {memory: 1GB}}"), 6, `spec.resources.limits.memory is "1GB"`, "256Mi"},
		"a list for a quantity":         {withImage("resources: {limits: {cpu: [1]}}"), 6, "is a list", "500m"},
		"a huge exponent":               {withImage("resources: {limits: {cpu: 1e-999999999}}"), 6, "spec.resources.limits.cpu", "500m"},
		"memory with no unit":           {withImage("resources: {limits: {memory: 128}}"), 6, "is 128 bytes", "256Mi"},
		"memory in millibytes":          {withImage("resources: {requests: {memory: 128m}}"), 6, "is 0.128 bytes", "256Mi"},
		"a misspelt resource":           {withImage("resources: {limits: {mem: 1Gi}}"), 6, "unknown resource", "memory"},
		"a request over its limit":      {withImage("resources:", "  limits: {cpu: 1}", "  requests: {cpu: 2}"), 8, "over the limit of 1", "lower it"},
		"a mount with no source":        {withImage("mounts:", "- path: /a"), 7, "needs one source", "secret or configMap"},
		"a mount over the agent":        {withImage("mounts:", "- {path: /.fnfleet/, secret: a}"), 7, "has the path", "other than"},
		"a repeated mount":              {withImage("mounts:", "- {path: /a, secret: a}", "- {path: /a/, secret: b}"), 8, "a second time", "remove one"},
		"a secret in another namespace": {withImage("envFrom:", "- secretRef: {name: prod/db}"), 7, `"prod/db"`, "pods' namespace"},
		"the fleet's own label":         {withImage("podLabels: {fnfleet.dev/pool: a}"), 6, "fnfleet.dev/pool", "use another"},
		"a label with a space":          {withImage("podLabels: {team: a b}"), 6, `"a b"`, "letters"},
		"a misspelt setting":            {withImage("securityContext:", "  runAsuser: 5"), 7, "unknown field", "runAsUser"},
		"a range in a match":            {with("matches:", "- image: example.com/fn:~1"), 7, `"example.com/fn:~1"`, "under versions"},

		"an endpoint for HTTP":       {document("fn", "protocol: http", "endpoint: a:1"), 6, "spec.endpoint is a gRPC server", "spec.image"},
		"a built-in for HTTP":        {withSource("nodejs", "builtin: set-namespace"), 7, "spec.builtin speaks krm", "remove it"},
		"a match for HTTP":           {withImage("protocol: http", "matches: [{image: a}]"), 7, "spec.matches", "by its name"},
		"a cache for HTTP":           {withSource("nodejs", "cache: {}"), 7, "spec.cache", "HTTP cache"},
		"a port for an HTTP command": {with("protocol: http", "port: 80"), 7, "spec.port", "$PORT"},
		"a grace period for krm":     {withImage("gracePeriod: 5s"), 6, "spec.gracePeriod", "remove it"},
		"a negative grace period":    {withSource("nodejs", "gracePeriod: -1s"), 7, "spec.gracePeriod is -1s", "from 0s"},

		"a runtime with no source":     {document("fn", "runtime: nodejs"), 5, "spec.runtime", "set spec.source"},
		"a handler with no source":     {withImage("handler: a.b"), 6, "spec.handler", "set spec.source"},
		"a build with no source":       {withImage("build: {}"), 6, "spec.build", "set spec.source"},
		"a load with no source":        {withImage("loadTimeout: 1s"), 6, "spec.loadTimeout", "set spec.source"},
		"generic pods with no source":  {withImage("pods: {generic: 0}"), 6, "spec.pods.generic", "set spec.source"},
		"source with no runtime":       {withSource(""), 6, "spec.runtime is missing", "nodejs or python"},
		"an empty source":              {document("fn", "runtime: nodejs", "source: {}"), 6, "spec.source is invalid", "inline"},
		"an unknown runtime":           {withSource("python3.12"), 6, `spec.runtime is "python3.12"`, "python313"},
		"source for another protocol":  {withSource("nodejs", "protocol: krm"), 7, `spec.protocol is "krm"`, "remove it"},
		"a command for our runtime":    {withSource("nodejs24", "command: [node]"), 7, "spec.command", "remove it"},
		"args for our runtime":         {withSource("python", "args: [-u]"), 7, "spec.args", "remove it"},
		"a port for our runtime":       {withSource("python", "image: a", "port: 80"), 8, "spec.port", "remove it"},
		"no environment":               {withSource("fission-v2"), 6, "needs an environment", "spec.image"},
		"an environment with no port":  {withSource("fission-v1", "command: [node, server.js]"), 7, "where to listen", "$(FNFLEET_PORT)"},
		"a setting for an environment": {withSource("fission-v1", `command: [a, "$(FNFLEET_PORT)"]`, "podLabels: {a: b}"), 8, "spec.podLabels", "set spec.image"},
		"a handler of two lines":       {withSource("nodejs", `handler: "a\nb"`), 7, "spec.handler", "FILE.FUNCTION"},
		"a mount over the code":        {withSource("nodejs", "mounts:", "- {path: /userfunc/a, secret: a}"), 8, "spec.mounts[0]", "outside /userfunc"},
		"no time to load":              {withSource("nodejs", "loadTimeout: 0s"), 7, "spec.loadTimeout is 0s", "from 1ms"},
		"negative generic pods":        {withSource("nodejs", "pods: {generic: -1}"), 7, "spec.pods.generic is -1", "from 0"},
		"a malformed builder":          {withSource("nodejs", "build: {image: A B}"), 7, `spec.build.image is "A B"`, "lower case"},
		"a builder with no command":    {withSource("fission-v2", "image: a", "build: {image: b}"), 8, "spec.build.command is missing", "[build]"},
		"a build with no program":      {withSource("nodejs", `build: {command: [""]}`), 7, "has no program", "name one"},
		"a build's variable twice":     {withSource("nodejs", "build:", "  env:", "  - name: A", "  - name: A"), 10, "spec.build.env[1]", "remove one"},
		"a build's memory":             {withSource("nodejs", "build: {resources: {limits: {memory: 5}}}"), 7, "spec.build.resources.limits.memory", "256Mi"},
		"a build for days":             {withSource("nodejs", "build: {timeout: 48h}"), 7, "spec.build.timeout", "to 24h"},
		"a malformed Git secret":       {withGit("secret: Prod/git"), 7, "spec.source.git.secret", "lower-case"},
		"Git polled without a pause":   {withGit("interval: 1ms"), 7, "spec.source.git.interval", "100ms"},

		"no time":              {with("timeout: 0s"), 6, "spec.timeout is 0s", "from 1ms"},
		"too much time":        {with("timeout: 9999h"), 6, "spec.timeout", "to 720h"},
		"no attempts":          {with("maxAttempts: 0"), 6, "spec.maxAttempts is 0", "from 1 to 100"},
		"keeping nothing":      {with("keep: {succeeded: 0s}"), 6, "spec.keep.succeeded is 0s", "from 1s"},
		"keeping for ever":     {with("keep: {failed: 721h}"), 6, "spec.keep.failed is 721h", "to 720h"},
		"no queue":             {with("maxQueued: 0"), 6, "spec.maxQueued is 0", "from 1"},
		"no pods":              {with("pods:", "  max: 0"), 7, "spec.pods.max is 0", "from 1 to 1000"},
		"min over max":         {with("pods:", "  max: 2", "  min: 3"), 8, "spec.pods.min is 3", "from 0 to 2"},
		"min over any max":     {with("pods:", "  min: 2000"), 7, "spec.pods.min is 2000", "from 0 to 1000"},
		"a negative burst":     {with("pods: {burst: -1}"), 6, "spec.pods.burst is -1", "from 0"},
		"no slots":             {with("pods: {concurrency: 0}"), 6, "spec.pods.concurrency is 0", "from 1"},
		"a negative idle time": {with("pods: {idleTimeout: -1s}"), 6, "spec.pods.idleTimeout is -1s", "from 0s"},
		"negative calls":       {with("pods: {maxCalls: -1}"), 6, "spec.pods.maxCalls is -1", "from 0"},

		"a repeated name": {with() + "---\n" + with(), 9, `"fn" is also defined in fn.yaml`, "rename or remove"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := definition.Formats(nil).ParseFiles([]definition.File{{Path: "fn.yaml", Content: tc.text}})
			wantExplained(t, err, fmt.Sprintf("fn.yaml: line %d: ", tc.line), tc.cause, tc.fix)
		})
	}
}

func TestAFieldErrorHasAReasonAndAFix(t *testing.T) {
	_, err := definition.Formats(nil).ParseFiles([]definition.File{{Path: "fn.yaml", Content: document("fn", `protocol: "a; b"`)}})
	got := problem.From(err)
	if !errors.Is(err, problem.InvalidArgument) || got.Cause.Error() != `fn.yaml: line 5: spec.protocol is "a; b"` ||
		got.Fix != "use krm, stdio, crossplane or http" {
		t.Errorf("got %#v from %v", got, err)
	}
}

func TestErrorInJSONNamesTheField(t *testing.T) {
	_, err := definition.Formats(nil).ParseFiles([]definition.File{{Path: "fn.json", Content: `{"apiVersion": "fnfleet.dev/v1alpha1", "kind": "Function", "spec": {"timeout": 60}}`}})
	wantExplained(t, err, "fn.json: line 1: spec.timeout ", `"60"`, "unit")
}
