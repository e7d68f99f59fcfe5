// Command plainwrapper is the benchmark's baseline when it is not given Porch's wrapper-server. Like that, it starts a
// process for each call and parses what it prints.
//
//	plainwrapper --port PORT -- FUNCTION
package main

import (
	"bytes"
	"context"
	"flag"
	"log"
	"net"
	"os/exec"

	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

type evaluator struct {
	evaluatorpb.UnimplementedFunctionEvaluatorServer
}

func (evaluator) EvaluateFunction(ctx context.Context, req *evaluatorpb.EvaluateFunctionRequest) (*evaluatorpb.EvaluateFunctionResponse, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, flag.Arg(0)) //nolint:gosec // the benchmark names it
	cmd.Stdin, cmd.Stderr = bytes.NewReader(req.GetResourceList()), &stderr
	output, err := cmd.Output()
	if err == nil {
		_, err = krm.Parse(output)
	}
	return &evaluatorpb.EvaluateFunctionResponse{ResourceList: output, Log: stderr.Bytes()}, err
}

func main() {
	port := flag.String("port", "", "listen on this port of loopback")
	flag.Parse()
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:"+*port)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(6 << 20))
	evaluatorpb.RegisterFunctionEvaluatorServer(server, evaluator{})
	log.Fatal(server.Serve(listener))
}
