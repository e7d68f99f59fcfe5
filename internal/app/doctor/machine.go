package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Writable fails unless this user may write to a folder, or make it. It makes nothing, as the roles may have another user.
func Writable(dir, flag string) error {
	for at := dir; ; at = filepath.Dir(at) {
		info, err := os.Stat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist) && at != filepath.Dir(at):
			continue
		case err == nil && !info.IsDir():
			err = unix.ENOTDIR
		case err == nil:
			err = unix.Access(at, unix.W_OK|unix.X_OK)
		}
		if err != nil {
			return fmt.Errorf("user %d cannot write to %s: %w; give it the folder, or name another with %s", os.Getuid(), dir, err, flag)
		}
		return nil
	}
}

// CheckSecret warns of a file that holds one, if every user of the machine can read it.
func (r *Report) CheckSecret(flag, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o004 != 0 {
		r.Add("permissions", Warning, "every user of this machine can read %s, of %s; run chmod o-r on it", path, flag)
	}
}

// Agent fails unless a command starts an agent. Given nothing to serve, one says what it is.
func Agent(ctx context.Context, command []string) error {
	said, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput() //nolint:gosec // the operator names it
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return fmt.Errorf("the agent does not start: %w; correct --agent", err)
	}
	if !bytes.Contains(said, []byte("fnfleet-agent:")) {
		return fmt.Errorf("%s is not fnfleet's agent; correct --agent", command[0])
	}
	return nil
}
