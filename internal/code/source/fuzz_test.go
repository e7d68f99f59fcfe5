package source

import (
	"crypto/ed25519"
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func FuzzGitURL(f *testing.F) {
	for _, address := range []string{
		"https://example.com/team/f.git", "git@example.com:team/f.git", "ssh://git@[::1]:2222/~a/b", "https://user:pass/word@example.com/a", "git@host:-x", "file:///a",
	} {
		f.Add(address)
	}
	refusals := map[string]bool{}
	for _, address := range []string{"", "https://a:b@c", "https://a?b", "ssh://a"} {
		_, err := parseGitURL(address)
		refusals[err.Error()] = true
	}
	f.Fuzz(func(t *testing.T, address string) {
		u, err := parseGitURL(address)
		if err != nil {
			if !refusals[err.Error()] {
				t.Fatalf("the error %q may quote the URL", err)
			}
			return
		}
		_, hasPassword := u.User.Password()
		if hasPassword || u.Hostname() == "" || u.Scheme == "ssh" && strings.HasPrefix(u.Path, "-") || strings.ContainsAny(redact(u), "\r\n") {
			t.Fatalf("it is taken as %#v", u)
		}
	})
}

var badLine = regexp.MustCompile(`^line \d+ is not HOST TYPE KEY; [a-z -]+$`)

// The word KEY stands for the server's.
func FuzzKnownHosts(f *testing.F) {
	for _, file := range []string{"example.com a KEY", "*.com,!example.* a KEY\n@revoked * a KEY", "# a\r\n@cert-authority [a]:2 a KEY", "|1|YQ==|YQ== a KEY", "\\ a KEY"} {
		f.Add(file, "example.com:22")
	}
	key := testkit.Must(ssh.NewPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public()))
	encoded := base64.StdEncoding.EncodeToString(key.Marshal())
	f.Fuzz(func(t *testing.T, file, address string) {
		known, err := parseKnownHosts(strings.ReplaceAll(file, "KEY", encoded))
		if err != nil {
			if !badLine.MatchString(err.Error()) {
				t.Fatalf("the error %q may quote the file", err)
			}
			return
		}
		if known.of(address).verify(address, nil, key) == nil && !strings.Contains(file, "KEY") {
			t.Fatal("a key that the file lacks is trusted")
		}
		if append(known, knownHost{marker: markerRevoked, key: key}).of(address).verify(address, nil, key) == nil {
			t.Fatal("a revoked key is trusted")
		}
	})
}

func FuzzIgnoreFile(f *testing.F) {
	f.Add("*.log\n!keep.log\n/build/\nlib/**\r\n\\#a\\ \n{a,b}", "lib/a/keep.log")
	f.Add("[a", "a")
	f.Fuzz(func(t *testing.T, rules, name string) {
		if !filepath.IsLocal(name) || filepath.Clean(name) != name {
			return
		}
		top := t.TempDir()
		for last, want := range map[string]bool{"*": true, "!*": false} {
			testkit.Check(t, os.WriteFile(filepath.Join(top, ignoreFile), []byte("\n"+rules+"\n"+last), 0o600))
			in := filter{top: top, rules: map[string][]rule{}}
			if got := in.ignores(name, false); in.err == nil && got != want {
				t.Fatalf("the last rule %s does not decide", last)
			}
			// Now the others do.
			if own := in.rules["."]; len(own) > 0 {
				in.rules["."] = own[:len(own)-1]
				in.ignores(name, false)
			}
		}
	})
}
