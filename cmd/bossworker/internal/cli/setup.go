package cli

import (
	"context"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
)

// workerSetup is the client.Config.Setup of every pool in this program, since all
// start hooks decode the same value. A command that needs one adds a field.
type workerSetup struct {
	Audit *audit.Plan
}

func init() {
	client.OnWorkerStart(func(_ context.Context, setup workerSetup) error {
		if setup.Audit != nil {
			setup.Audit.Adopt()
		}
		return nil
	})
}
