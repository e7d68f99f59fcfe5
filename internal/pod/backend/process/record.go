package process

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

const (
	recordFile = "pod.json"
	logFile    = "agent.log"
	format     = 1
)

type record struct {
	Format   int    `json:"v"`
	Function string `json:"function,omitempty"`
	Pool     string `json:"pool"`
	Address  string `json:"address"`
	Secret   string `json:"secret"`
	PID      int    `json:"pid"`
}

func (r record) pod(name string) backend.Pod {
	return backend.Pod{Name: name, Function: r.Function, Pool: r.Pool, Address: r.Address, Secret: r.Secret}
}

func flock(f *os.File, how int) error {
	return syscall.Flock(int(f.Fd()), how)
}

func createLocked(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // inside the fleet's folder
	if err != nil {
		return nil, err
	}
	if err := flock(f, syscall.LOCK_EX); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// readRecord returns an empty record for a pod that does not exist, or is still being created.
func readRecord(path string) (r record, alive bool, err error) {
	f, err := os.Open(path) //nolint:gosec // inside the fleet's folder
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return r, false, nil
	}
	if err != nil {
		return r, false, err
	}
	defer func() { _ = f.Close() }()

	_ = json.NewDecoder(f).Decode(&r)
	err = flock(f, syscall.LOCK_SH|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return r, true, nil
	}
	return r, false, err
}
