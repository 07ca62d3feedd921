// Bossworker runs many jobs at once, and gets exactly one answer for each.
package main

import (
	"os"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/cli"
)

func main() {
	client.Main()
	os.Exit(cli.Main())
}
