package source_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPathRevisionIsItsContent(t *testing.T) {
	s := &v1alpha1.Source{Path: folder(t, files{"handler.js": "1", ".fnfleetignore": "*.log"})}
	o := source.Options{Skip: func(rel string, dir bool) bool { return dir && rel == "node_modules" }}
	look := func() source.Revision { return testkit.Must(source.Look(t.Context(), s, o)) }
	first := look()
	write(t, s.Path, files{"handler.js": "1", "a.log": "", ".git/HEAD": "", "node_modules/a": ""})
	if look() != first {
		t.Error("what is left out changed the revision")
	}
	wantFiles(t, *s, o, files{"handler.js": "1"})

	write(t, s.Path, files{"handler.js": "2"})
	_, err := source.Fetch(t.Context(), s, first, o)
	wantError(t, err, unavailable, "changed")
	second := look()
	testkit.Check(t, os.Chmod(filepath.Join(s.Path, "handler.js"), 0o755))
	if second == first || look() == second {
		t.Error("content or the executable bit did not change the revision")
	}
}

func TestPathToAFile(t *testing.T) {
	archive := string(zipOf(member{name: "a.js", content: "a"}))
	dir := folder(t, files{"hello.js": "hi", "app.jar": archive})
	testkit.Check(t, os.Chmod(filepath.Join(dir, "hello.js"), 0o755))
	wantFiles(t, v1alpha1.Source{Path: dir + "/hello.js"}, source.Options{}, files{"hello.js": "*hi"})
	wantFiles(t, v1alpha1.Source{Path: dir + "/hello.js"}, named("handler.js"), files{"handler.js": "*hi"})
	wantFiles(t, v1alpha1.Source{Path: dir + "/app.jar"}, source.Options{}, files{"a.js": "a"})
	wantFiles(t, v1alpha1.Source{Path: dir + "/app.jar", KeepArchive: true}, named(bundle.Lone), files{bundle.Lone: archive})
}

func TestIncludeAndExclude(t *testing.T) {
	dir := folder(t, files{
		"app/main.py": "m", "app/notes.md": "n", "app/lib/a.py": "a", "app/lib/a.pyc": "", "app/link": "-> lib/a.py", "app/.git/HEAD": "",
		"pom.xml": "p", "other/main.py": "", "built.zip": string(zipOf(member{name: "z", content: "z"})), ".fnfleetignore": "*.pyc",
	})
	for name, tc := range map[string]struct {
		include, exclude []string
		want             files
	}{
		"a folder's content": {[]string{"app/*"}, []string{"app/*.md"}, files{"main.py": "m", "lib/a.py": "a", "link": "-> lib/a.py"}},
		"a folder and files": {[]string{"./app/lib/", "pom.xml", "*.xml", "none/*"}, nil, files{"lib/a.py": "a", "pom.xml": "p"}},
		"one file":           {[]string{"app/*.py"}, nil, files{bundle.Lone: "m"}},
		"one named link":     {[]string{"app/link"}, nil, files{bundle.Lone: "a"}},
		"one archive":        {[]string{"built.zip"}, nil, files{"z": "z"}},
		"an excluded parent": {[]string{"*/main.py", "pom.xml"}, []string{"other/"}, files{"main.py": "m", "pom.xml": "p"}},
		"exclude alone":      {nil, []string{"app", "other", "*.zip"}, files{"pom.xml": "p"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantFiles(t, v1alpha1.Source{Path: dir, Include: tc.include, Exclude: tc.exclude}, named(bundle.Lone), tc.want)
		})
	}
	wantFailure(t, v1alpha1.Source{Path: dir, Include: []string{"*/main.py"}}, source.Options{}, invalid, "app/main.py", "other/main.py")
	wantFailure(t, v1alpha1.Source{Path: dir, Include: []string{"*.jar"}}, source.Options{}, notFound, "*.jar")
	t.Chdir(filepath.Join(dir, "other"))
	wantFiles(t, v1alpha1.Source{Path: ".", Include: []string{"../pom.xml", "*"}}, source.Options{}, files{"pom.xml": "p", "main.py": ""})
}

func TestBadPaths(t *testing.T) {
	fails := func(content files, reason string, words ...string) {
		t.Helper()
		wantFailure(t, v1alpha1.Source{Path: folder(t, content)}, source.Options{}, reason, words...)
	}
	fails(nil, notFound, "no file or folder")
	fails(files{"a": "", ".fnfleetignore": "*"}, notFound, "no files")
	fails(files{"a": "", ".fnfleetignore": "b\n[c"}, invalid, ".fnfleetignore:2")
	fails(files{"a": "", "node_modules/lib": "-> ../../lib"}, invalid, "node_modules/lib", "outside")
}

func TestIgnoreFileAgreesWithGit(t *testing.T) {
	content := files{"keep": ""}
	for name := range strings.FieldsSeq("a.js a.log #x !y {a,b} a b build/out build/keep.js lib/build lib/a.js lib/a.log lib/x/x/y/z.js docs/a/b.md") {
		content[name] = ""
	}
	content["space "] = ""
	for _, rules := range []files{
		{".": "*.log\n!lib/a.log\n# a.js\n\n"},
		{".": "build/\n!build/keep.js"},
		{".": "/build\n/a.js  "},
		{".": "build/**\n!build/keep.js"},
		{".": "*\n!*/\n!*.js"},
		{".": "**/x/y\ndocs/**/*.md"},
		{".": "\\#x\n\\!y\n{a,b}\nspace\\ "},
		{".": "[!a]\n?.js\nl**/a.log"},
		{".": "*.js", "lib": "!/a.js\n/build"},
	} {
		dir := folder(t, content)
		for at, lines := range rules {
			write(t, dir, files{at + "/.fnfleetignore": lines})
		}
		git := exec.Command("sh", "-c", "git init -q && git ls-files -z --others --exclude=.fnfleetignore --exclude-per-directory=.fnfleetignore")
		git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
		want := strings.Split(strings.TrimSuffix(string(testkit.Must(git.Output())), "\x00"), "\x00")
		got := unpack(t, testkit.Must(get(t, v1alpha1.Source{Path: dir}, source.Options{})))
		if diff := cmp.Diff(want, slices.Sorted(maps.Keys(got))); diff != "" {
			t.Errorf("%q: -git +got:\n%s", rules, diff)
		}
	}
}

// fromWindows is a file as Notepad and as PowerShell save it.
func fromWindows(text string) []string {
	text = strings.ReplaceAll(text, "\n", "\r\n")
	return []string{text, "\ufeff" + text, testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))}
}

func TestEnvFilesAreLeftOut(t *testing.T) {
	content := files{"a": "", ".env": "secret", "lib/.env.local": "secret", ".envrc": "", ".env.d/b": ""}
	left := map[string]bool{}
	noting := source.Options{OnEnvFile: func(rel string) { left[rel] = true }}
	wantFiles(t, v1alpha1.Source{Path: folder(t, content)}, noting, files{"a": "", ".envrc": "", ".env.d/b": ""})
	if diff := cmp.Diff(map[string]bool{".env": true, "lib/.env.local": true}, left); diff != "" {
		t.Errorf("the files that were noted (-want +got):\n%s", diff)
	}
	wantFiles(t, v1alpha1.Source{Path: folder(t, content), Include: []string{"a", ".env"}}, source.Options{}, files{"a": "", ".env": "secret"})
	wantFiles(t, v1alpha1.Source{Path: folder(t, files{".env": "wanted", ".fnfleetignore": "!.env"})}, source.Options{}, files{".env": "wanted"})
}

func TestIgnoreFileFromWindows(t *testing.T) {
	for _, rules := range fromWindows("notes\ntmp/\n") {
		dir := folder(t, files{"a": "", "notes": "", "tmp/b": "", ".fnfleetignore": rules})
		wantFiles(t, v1alpha1.Source{Path: dir}, source.Options{}, files{"a": ""})
	}
}
