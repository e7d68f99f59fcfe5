package seal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Local returns the ring that this user's processes on this machine have in common. Its file is made when
// something is first sealed.
func Local() *Keyring {
	dir, noDir := os.UserConfigDir()
	path := filepath.Join(dir, "fnfleet", "seal-keys")
	return &Keyring{
		read: func() ([]byte, error) {
			if noDir != nil {
				return nil, noDir
			}
			return os.ReadFile(path) //nolint:gosec // the user's own
		},
		create: func() error {
			if noDir != nil {
				return noDir
			}
			_, err := CreateFile(path)
			return err
		},
	}
}

// CreateFile makes a key file that only its owner can read, unless there is one. No reader sees it half written.
func CreateFile(path string) (created bool, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return false, errors.New(path + " is a folder")
	} else if err == nil {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".key")
	if err != nil {
		return false, err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(Generate())
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return false, err
	}
	if err = os.Link(draft.Name(), path); errors.Is(err, fs.ErrExist) {
		return false, nil // another process was first
	}
	return err == nil, err
}
