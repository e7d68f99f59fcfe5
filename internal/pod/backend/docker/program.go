package docker

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// program is the agent's file. It stays open, so that every pod gets the one that was checked, even
// if another is installed in its place.
type program struct {
	file   *os.File
	size   int64
	header []byte
}

var machines = map[string]elf.Machine{
	"386": elf.EM_386, "amd64": elf.EM_X86_64, "arm": elf.EM_ARM, "arm64": elf.EM_AARCH64,
	"loong64": elf.EM_LOONGARCH, "ppc64le": elf.EM_PPC64, "riscv64": elf.EM_RISCV, "s390x": elf.EM_S390,
}

func openProgram(name, arch string) (*program, error) {
	file, err := os.Open(name) //nolint:gosec // the operator's agent
	if err == nil {
		p := &program{file: file}
		if err = p.check(arch); err == nil {
			return p, nil
		}
		_ = file.Close()
	}
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		err = cause.Err
	}
	return nil, problem.Errorf(problem.Unknown, "the agent %s is not a static program for linux/%s: %w", name, arch, err).
		WithFix("build it with make build, or name one with --agent")
}

// check makes sure that the program runs in any image, which may have no C library or another one.
func (p *program) check(arch string) error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	binary, err := elf.NewFile(p.file)
	if err != nil || binary.OSABI != elf.ELFOSABI_NONE && binary.OSABI != elf.ELFOSABI_LINUX {
		return errors.New("it is no Linux executable")
	}
	if machine, known := machines[arch]; known && binary.Machine != machine {
		return errors.New("it is for another processor")
	}
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("it needs shared libraries")
	}
	var header bytes.Buffer
	entry := &tar.Header{Name: path.Base(backend.AgentPath), Mode: 0o755, Size: info.Size(), ModTime: info.ModTime()}
	err = tar.NewWriter(&header).WriteHeader(entry)
	p.size, p.header = info.Size(), header.Bytes()
	return err
}

// archive returns a tar file of the program, owned by root, without holding it in memory.
func (p *program) archive() io.Reader {
	const block = 512
	trailer := make([]byte, -p.size&(block-1)+2*block) // padding, and the two empty blocks that end an archive
	return io.MultiReader(bytes.NewReader(p.header), io.NewSectionReader(p.file, 0, p.size), bytes.NewReader(trailer))
}
