package folder_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// access is who may do what with a file.
type access struct {
	owner, group uint32
	mode         fs.FileMode
	attribute    string
}

const attribute = "user.fnfleet-test"

func accessOf(t *testing.T, path string) access {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	stat, _ := info.Sys().(*syscall.Stat_t)
	value := make([]byte, 16)
	size, _ := unix.Getxattr(path, attribute, value)
	return access{stat.Uid, stat.Gid, info.Mode(), string(value[:max(size, 0)])}
}

// markAccess makes a file differ from a new one in every way that the user and the file system allow.
func markAccess(t *testing.T, path string, mode fs.FileMode) access {
	t.Helper()
	if err := unix.Setxattr(path, attribute, []byte("kept"), 0); !errors.Is(err, unix.ENOTSUP) {
		check(t, err)
	}
	if os.Getuid() == 0 {
		check(t, os.Chown(path, 1234, 5678))
	}
	check(t, os.Chmod(path, mode))
	return accessOf(t, path)
}

func TestUpdatedFileIsTheSameFile(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("old-and-long")})
	path := filepath.Join(dir, "a.yaml")
	want := markAccess(t, path, 0o464)
	check(t, os.Link(path, filepath.Join(dir, "hard-link")))

	pkg, list := read(t, dir)
	_, err := pkg.Write(replace(t, list, "old-and-long", "new"))
	check(t, err)
	wantFiles(t, dir, files{"a.yaml": configMap("new"), "hard-link": configMap("new")})
	if got := accessOf(t, path); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMovedResourceKeepsItsAccess(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("a"), "b.yaml": configMap("b"), "secret.yaml": configMap("secret")})
	shared := markAccess(t, filepath.Join(dir, "a.yaml"), 0o664)
	markAccess(t, filepath.Join(dir, "b.yaml"), 0o644)
	secret := markAccess(t, filepath.Join(dir, "secret.yaml"), 0o640)

	pkg, _ := read(t, dir)
	_, err := pkg.Write(listOf("a "+internalPath+"new/a.yaml", "b "+internalPath+"both.yaml", "secret "+internalPath+"both.yaml"))
	check(t, err)
	for name, want := range map[string]access{"new/a.yaml": shared, "both.yaml": secret} {
		if got := accessOf(t, filepath.Join(dir, name)); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
	if got := accessOf(t, filepath.Join(dir, "new")).owner; got != shared.owner {
		t.Errorf("the new folder has the owner %d, want %d", got, shared.owner)
	}
}

func TestHardLinksCannotDiverge(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("old")})
	check(t, os.Link(filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.yaml")))
	pkg, list := read(t, dir)
	for _, edit := range [][]string{{"old", "one", "old", "two"}, {"old", "one"}} {
		_, err := pkg.Write(replace(t, list, edit...))
		wantError(t, err, "hard link")
		wantFiles(t, dir, files{"a.yaml": configMap("old"), "b.yaml": configMap("old")})
	}

	_, err := pkg.Write([]byte(strings.ReplaceAll(list, "old", "new")))
	check(t, err)
	wantFiles(t, dir, files{"a.yaml": configMap("new"), "b.yaml": configMap("new")})
}
