package inventory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

func fromCommand(ctx context.Context, command string) (Inventory, error) {
	const what = "the inventory command"
	// The command is often ansible-inventory.
	output, _, err := outputOf(ctx, what, []string{failOnUnparsed}, "sh", "-c", command)
	if err != nil {
		return Inventory{}, err
	}
	return fromText(ctx, output, what+"'s output")
}

// failOnUnparsed keeps Ansible from passing over a file that it cannot parse, with all its hosts.
const failOnUnparsed = "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=1"

// fromAnsible has ansible-inventory read a file or a directory, since only it knows Ansible's rules.
func fromAnsible(ctx context.Context, path, source string) (Inventory, error) {
	const program = "ansible-inventory"
	if _, err := exec.LookPath(program); err != nil {
		return Inventory{}, fmt.Errorf("%s is an Ansible inventory, and %s is not installed; install ansible-core, "+
			"or give the output of %[2]s --list", source, program)
	}
	// Ansible refuses to start in a locale that is not UTF-8, such as cron's.
	locale := "LC_ALL=C.UTF-8"
	if runtime.GOOS == "darwin" {
		locale = "LC_ALL=en_US.UTF-8"
	}
	env := []string{
		failOnUnparsed, locale, "ANSIBLE_INVENTORY_UNPARSED_FAILED=1", "ANSIBLE_INVENTORY_EXPORT=0",
		"ANSIBLE_VERBOSITY=0", "ANSIBLE_NOCOLOR=1", "ANSIBLE_FORCE_COLOR=0",
	}
	output, warnings, err := outputOf(ctx, program, env, program, "--inventory="+path, "--list")
	if err != nil {
		return Inventory{}, err
	}
	inventory, err := parseAnsibleJSON(output)
	inventory.Warnings = warnings
	return finish(inventory, err, source)
}

// outputOf runs a program, and returns its stdout and, as one line, its stderr.
// Nothing that it printed before it failed is believed.
func outputOf(ctx context.Context, what string, env []string, program string, args ...string) (output, said string, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cmd := client.Command(ctx, program, args...)
	cmd.Env = append(cmd.Env, env...)
	stdout, toStdout := io.Pipe()
	stderr := text.Head{Limit: 16 << 10}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = toStdout, &stderr, time.Second
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Run()
		_ = toStdout.Close()
	}()
	output, refusal := readText(stdout, what+"'s output")
	if refusal != nil {
		stop(refusal)
		_ = stdout.Close()
	}
	err = <-ended
	said = text.Clip(strings.Join(strings.Fields(stderr.String()), " "), 2000)
	if ctx.Err() != nil {
		return "", "", context.Cause(ctx)
	}
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return output, said, nil
	}
	if said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return "", "", fmt.Errorf("%s failed: %w", what, err)
}
