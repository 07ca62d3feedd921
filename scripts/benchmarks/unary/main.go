// Command unary is the plainest use of go-plugin, for reference: two plugins, and
// one gRPC call with a msgpack payload for each job. It prints one figure.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type tiny struct{ N int }

type echoPlugin struct{ plugin.NetRPCUnsupportedPlugin }

func (echoPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error { //nolint:unparam // go-plugin's signature
	s.RegisterService(&grpc.ServiceDesc{ServiceName: "Echo", Methods: []grpc.MethodDesc{{MethodName: "Echo", Handler: echo}}}, nil)
	return nil
}

func (echoPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func echo(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's signature
	var in wrapperspb.BytesValue
	var v tiny
	if err := decode(&in); err != nil {
		return nil, err
	}
	if err := msgpack.Unmarshal(in.Value, &v); err != nil {
		return nil, err
	}
	out, err := msgpack.Marshal(&v)
	return wrapperspb.Bytes(out), err
}

func call(conn *grpc.ClientConn, n int) {
	var out wrapperspb.BytesValue
	var v tiny
	in, err := msgpack.Marshal(&tiny{n})
	if err == nil {
		err = conn.Invoke(context.Background(), "/Echo/Echo", wrapperspb.Bytes(in), &out)
	}
	if err != nil || msgpack.Unmarshal(out.Value, &v) != nil || v.N != n {
		log.Panicf("job %d gave %v, %v", n, v, err)
	}
}

func main() {
	handshake := plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "UNARY", MagicCookieValue: "1"}
	plugins := plugin.PluginSet{"echo": echoPlugin{}}
	if os.Args[1] == "serve" {
		plugin.Serve(&plugin.ServeConfig{HandshakeConfig: handshake, Plugins: plugins, GRPCServer: plugin.DefaultGRPCServer})
		return
	}
	var conns []*grpc.ClientConn
	for range 2 {
		client := plugin.NewClient(&plugin.ClientConfig{
			HandshakeConfig: handshake, Plugins: plugins, Cmd: exec.Command(os.Args[0], "serve"),
			AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC}, Logger: hclog.NewNullLogger(),
		})
		defer client.Kill()
		protocol, err := client.Client()
		if err != nil {
			log.Panic(err)
		}
		conns = append(conns, protocol.(*plugin.GRPCClient).Conn)
	}
	const jobs = 5000
	if os.Args[1] == "trip" {
		times := make([]time.Duration, jobs)
		for n := range times {
			start := time.Now()
			call(conns[0], n)
			times[n] = time.Since(start)
		}
		slices.Sort(times)
		fmt.Println(times[jobs/2].Seconds() * 1e6)
		return
	}
	var wg sync.WaitGroup
	start := time.Now()
	for _, conn := range conns {
		wg.Go(func() {
			for n := range jobs {
				call(conn, n)
			}
		})
	}
	wg.Wait()
	fmt.Println(2 * jobs / time.Since(start).Seconds())
}
