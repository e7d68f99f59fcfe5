package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// build runs a build's command on the source in a call's input, and answers with the bundle of its result.
func build(ctx context.Context, load *agentpb.LoadRequest, environ []string, c *call) *agentpb.CallResponse {
	failed := func(ending agentpb.Ending, log []byte, err error) *agentpb.CallResponse {
		return &agentpb.CallResponse{Ending: ending, Log: log, StartError: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	}
	dirs, err := unpackBuild(scratchOf(load), c.GetInput())
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, fmt.Errorf("cannot write the source: %w", err))
	}
	load = proto.CloneOf(load)
	load.WorkingDir, load.Env = dirs.dir(), append(dirs.env(), load.GetEnv()...)
	prog, err := findProgram(load, environ)
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, err)
	}
	prog.logsAll = true
	kills := prog.memory.kills()
	p, err := prog.start(c.variables()...)
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, err)
	}
	resp := prog.markOutOfMemory(p.run(ctx, &agentpb.CallRequest{Timeout: c.GetTimeout()}, &c.log), kills)
	if resp.GetEnding() != agentpb.Ending_ENDING_EXITED || resp.GetExitCode() != 0 {
		return resp
	}
	if resp.Output, err = bundle.Pack(dirs.result(), nil); err != nil {
		return failed(agentpb.Ending_ENDING_BROKEN, resp.GetLog(), err)
	}
	return resp
}

// buildDirs is the folders of a build. Nothing removes them, as a pod makes one build and is then deleted.
type buildDirs struct{ source, deploy, home string }

func unpackBuild(scratch string, encoded []byte) (buildDirs, error) {
	var input agentpb.BuildInput
	if err := proto.Unmarshal(encoded, &input); err != nil {
		return buildDirs{}, err
	}
	scratch = absolute(scratch)
	home, err := writeFiles(scratch, input.GetHome())
	if err != nil {
		return buildDirs{}, err
	}
	d := buildDirs{source: filepath.Join(scratch, "source"), deploy: filepath.Join(scratch, "deploy"), home: home}
	return d, bundle.Unpack(input.GetBundle(), d.source)
}

func (d buildDirs) dir() string {
	if info, err := os.Stat(d.source); err == nil && info.IsDir() {
		return d.source
	}
	return filepath.Dir(d.source)
}

// env makes npm read its .npmrc from the home folder, and pip its pip.conf.
func (d buildDirs) env() []string {
	env := []string{"SRC_PKG=" + d.source, "DEPLOY_PKG=" + d.deploy, "HOME=" + d.home, "TMPDIR=" + d.home}
	if config := filepath.Join(d.home, "pip.conf"); exists(config) {
		env = append(env, "PIP_CONFIG_FILE="+config)
	}
	return env
}

func (d buildDirs) result() string {
	if exists(d.deploy) {
		return d.deploy
	}
	return d.source
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
