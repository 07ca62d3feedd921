// Command nats is a NATS server for the cluster suite. It takes a configuration
// file, and prints a line when it listens.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

func main() {
	options, err := server.ProcessConfigFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s, err := server.NewServer(options)
	if err != nil {
		log.Fatal(err)
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		log.Fatal("the server has not started")
	}
	fmt.Println(server.VERSION)
	s.WaitForShutdown()
}
