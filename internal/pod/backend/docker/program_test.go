package docker

import (
	"archive/tar"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// executable returns the headers of a program for amd64 that has one segment.
func executable(abi elf.OSABI, segment elf.ProgType) []byte {
	return testkit.Must(binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1, byte(abi)}, Machine: uint16(elf.EM_X86_64), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1},
		elf.Prog64{Type: uint32(segment)},
	}))
}

func write(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agent")
	testkit.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestUnfitAgents(t *testing.T) {
	for _, c := range []struct{ path, arch, want string }{
		{filepath.Join(t.TempDir(), "none"), "amd64", "no such file"},
		{write(t, []byte("#!/bin/sh\n")), "amd64", "no Linux executable"},
		{write(t, executable(elf.ELFOSABI_FREEBSD, elf.PT_LOAD)), "amd64", "no Linux executable"},
		{write(t, executable(elf.ELFOSABI_NONE, elf.PT_LOAD)), "arm64", "another processor"},
		{write(t, executable(elf.ELFOSABI_NONE, elf.PT_INTERP)), "amd64", "shared libraries"},
	} {
		_, err := openProgram(c.path, c.arch)
		wantError(t, err, c.path, c.want, "build it with make build, or name one with --agent")
	}
}

func TestArchive(t *testing.T) {
	content := executable(elf.ELFOSABI_NONE, elf.PT_LOAD)
	p := testkit.Must(openProgram(write(t, content), "amd64"))
	defer func() { _ = p.file.Close() }()

	archive := tar.NewReader(p.archive())
	header := testkit.Must(archive.Next())
	wantEqual(t, "name, mode and owner", []any{header.Name, header.Mode, header.Uid}, []any{"fnfleet-agent", int64(0o755), 0})
	wantEqual(t, "content", testkit.Must(io.ReadAll(archive)), content)
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("got error %v, want the archive's end", err)
	}
}
