package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// build runs a build's command on the source in a call's input, and answers with the bundle of its result.
func build(ctx context.Context, load *agentpb.LoadRequest, environ []string, req *agentpb.CallRequest) *agentpb.CallResponse {
	failed := func(ending agentpb.Ending, log []byte, err error) *agentpb.CallResponse {
		return &agentpb.CallResponse{Ending: ending, Log: log, StartError: strings.ToValidUTF8(err.Error(), "\uFFFD")}
	}
	work, err := layOut(scratchOf(load), req.GetInput())
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, fmt.Errorf("cannot write the source: %w", err))
	}
	load = proto.CloneOf(load)
	load.WorkingDir, load.Env = work.dir(), append(work.env(), load.GetEnv()...)
	prog, err := findProgram(load, environ)
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, errors.New(strings.ReplaceAll(err.Error(), "spec.command", "spec.build.command")))
	}
	prog.logsAll = true
	kills := prog.memory.kills()
	p, err := prog.start()
	if err != nil {
		return failed(agentpb.Ending_ENDING_NOT_STARTED, nil, err)
	}
	resp := prog.blameMemory(p.run(ctx, &agentpb.CallRequest{Timeout: req.GetTimeout()}), kills)
	if resp.GetEnding() != agentpb.Ending_ENDING_EXITED || resp.GetExitCode() != 0 {
		return resp
	}
	if resp.Output, err = bundle.Pack(work.result(), nil); err != nil {
		return failed(agentpb.Ending_ENDING_BROKEN, resp.GetLog(), err)
	}
	return resp
}

// workplace is the folders of a build. They go with the pod, which makes only one.
type workplace struct{ source, deploy, home string }

func layOut(scratch string, encoded []byte) (workplace, error) {
	var input agentpb.BuildInput
	if err := proto.Unmarshal(encoded, &input); err != nil {
		return workplace{}, err
	}
	scratch = absolute(scratch)
	home, err := writeFiles(scratch, input.GetHome())
	if err != nil {
		return workplace{}, err
	}
	w := workplace{source: filepath.Join(scratch, "source"), deploy: filepath.Join(scratch, "deploy"), home: home}
	return w, bundle.Unpack(input.GetBundle(), w.source)
}

func (w workplace) dir() string {
	if info, err := os.Stat(w.source); err == nil && info.IsDir() {
		return w.source
	}
	return filepath.Dir(w.source)
}

// env makes npm read its .npmrc from the home folder, and pip its pip.conf.
func (w workplace) env() []string {
	env := []string{"SRC_PKG=" + w.source, "DEPLOY_PKG=" + w.deploy, "HOME=" + w.home, "TMPDIR=" + w.home}
	if config := filepath.Join(w.home, "pip.conf"); exists(config) {
		env = append(env, "PIP_CONFIG_FILE="+config)
	}
	return env
}

func (w workplace) result() string {
	if exists(w.deploy) {
		return w.deploy
	}
	return w.source
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
