package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

func newResizeCommand() *cobra.Command {
	c := new(control)
	return c.command("resize [flags] N", "Change the number of the daemon's workers",
		`Change the number of the daemon's workers, until it is restarted. Running jobs finish.
In a cluster this changes the boss on the socket only.`, func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give the number of workers, as in: bossworker resize 8")
			}
			workers, err := strconv.Atoi(args[0])
			if err != nil {
				return fmt.Errorf("%q is not a number of workers", args[0])
			}
			return c.socket.use(func(pool *client.Pool) error {
				if workers == 0 && !pool.InCluster() {
					return errors.New("a daemon needs a worker; `bossworker pause` keeps jobs from starting")
				}
				if err := pool.ResizeDaemon(cmd.Context(), workers); err != nil {
					return err
				}
				return c.print("resized to "+text.Count(workers, "worker"), map[string]int{"workers": workers})
			})
		})
}

func newStopCommand() *cobra.Command {
	c := new(control)
	var drain time.Duration
	cmd := c.command("stop [flags]", "End the daemon once its running jobs have finished",
		`Start no more jobs, wait for the running ones, and end the daemon. The queue is kept.
In a cluster this ends the boss on the socket only.`, func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("stop ends the daemon, and takes no arguments; `bossworker cancel` stops jobs")
			}
			if cmd.Flags().Changed("drain") {
				drain = max(drain, time.Nanosecond) // 0 would be no limit
			}
			return c.socket.use(func(pool *client.Pool) error {
				if stats, _ := pool.Stats(); stats.Running > 0 { // it only adds a hint
					remark("waiting for %s", text.Count(stats.Running, "running job"))
				}
				if err := pool.StopDaemon(cmd.Context(), drain); err != nil {
					return err
				}
				return c.print("stopped the daemon", map[string]bool{"stopped": true})
			})
		})
	cmd.Flags().Var(driver.Duration(&drain), "drain", "kill the jobs that still run after this `TIME` (default no limit)")
	return cmd
}
