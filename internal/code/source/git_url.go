package source

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

// scpLike is USER@HOST:PATH.
var scpLike = regexp.MustCompile(`^([^@:/\s]+)@([^@:/\s\[\]]+|\[[0-9a-fA-F:.]+\]):([^@]+)$`)

// parseGitURL gives USER@HOST:PATH the scheme ssh, and leaves its path as it is written. No error quotes the URL.
func parseGitURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if parts := scpLike.FindStringSubmatch(address); parts != nil {
		u, err = &url.URL{Scheme: "ssh", User: url.User(parts[1]), Host: parts[2], Path: parts[3]}, nil
	}
	if err != nil || u.Scheme != "https" && u.Scheme != "http" && u.Scheme != "ssh" || u.Hostname() == "" {
		return nil, errors.New("write a URL that starts with https://, http:// or ssh://, or is USER@HOST:PATH; for a folder beside the definition, use path")
	}
	// A password with a slash in it parses as a port and a path.
	if _, ok := u.User.Password(); ok || u.Port() != "" && u.User == nil && strings.Contains(u.Path, "@") {
		return nil, errors.New("a password here would show wherever the function does; put username and password in a Secret, and name it in git.secret")
	}
	switch {
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("remove the part from ? or #; a branch goes in git.ref, a folder in git.baseDir and a token in the Secret of git.secret")
	case u.Scheme == "ssh" && (u.Path == "" || u.Path[0] == '-'):
		return nil, errors.New("write the repository's path after the host, as in ssh://git@example.com/team/functions.git")
	}
	return u, nil
}
