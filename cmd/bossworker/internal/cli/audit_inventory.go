package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// inventoryPatience keeps a database that hangs from silencing an unattended audit.
const inventoryPatience = 10 * time.Minute

// readInventory returns when ctx ends, even if a pipe or a network file system does not.
func (a *auditCommand) readInventory(ctx context.Context) ([]inventory.Host, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, inventoryPatience, fmt.Errorf("no whole inventory came within %v", inventoryPatience))
	defer cancel()
	if a.inventoryCommand != "" {
		return inventoryFromCommand(ctx, a.inventoryCommand)
	}
	var hosts []inventory.Host
	done := make(chan error, 1)
	go func() {
		file, name, err := input.Open(a.inventoryPath)
		if err == nil {
			defer file.Close()
			hosts, err = inventory.Read(file, name)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return hosts, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// inventoryFromCommand believes nothing that a command printed before it failed.
func inventoryFromCommand(ctx context.Context, command string) ([]inventory.Host, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cmd := client.Command(ctx, "sh", "-c", command)
	stdout, toStdout := io.Pipe()
	stderr := text.Head{Limit: 4 << 10}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = toStdout, &stderr, time.Second
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Run()
		_ = toStdout.Close()
	}()
	const source = "the inventory command's output"
	output, refusal := inventory.ReadText(stdout, source)
	if refusal != nil {
		stop(refusal)
		_ = stdout.Close()
	}
	switch err := <-ended; {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return inventory.Parse(output, source)
	default:
		if said := strings.TrimSpace(stderr.String()); said != "" {
			err = fmt.Errorf("%w: %s", err, text.Clip(said, 1000))
		}
		return nil, fmt.Errorf("the inventory command failed: %w", err)
	}
}
