package mapper

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script"
)

// servedVariable tells a daemon's workers which functions to serve. Tasks must be
// defined before client.Main, where a worker has its environment and no flags.
const servedVariable = "BOSSWORKER_SERVED"

// ownTasks are the names that the program's other tasks have.
var ownTasks = []string{"command", "map"}

func init() {
	var served map[string]script.Config
	if json.Unmarshal([]byte(os.Getenv(servedVariable)), &served) != nil {
		return
	}
	for name, config := range served {
		script.DefineWith[any, any](name, config)
	}
	client.OnWorkerStart(func(context.Context, any) error { return os.Unsetenv(servedVariable) })
}

// Serve has the workers of pools that start later serve some functions, each given
// as FILE:FUNCTION, with the other settings of config. A task has that name, and also
// the function's alone, unless another task has it. Serve loads each function once,
// to see that it can be.
func Serve(ctx context.Context, functions []string, config script.Config) error {
	if len(functions) == 0 {
		return nil
	}
	served := map[string]script.Config{}
	byName := map[string][]script.Config{}
	for _, function := range slices.Compact(slices.Sorted(slices.Values(functions))) {
		config.Function = function
		if err := tryLoading(ctx, config); err != nil {
			return fmt.Errorf("--call: %w", err)
		}
		_, name, _ := script.SplitFunction(function)
		served[function] = config
		byName[name] = append(byName[name], config)
	}
	for name, configs := range byName {
		if len(configs) == 1 && !slices.Contains(ownTasks, name) {
			served[name] = configs[0]
		}
	}
	encoded, err := json.Marshal(served)
	if err != nil {
		return err
	}
	return os.Setenv(servedVariable, string(encoded))
}

func tryLoading(ctx context.Context, config script.Config) error {
	program, err := script.New(config)
	if err != nil {
		return err
	}
	if err := program.Start(ctx); err != nil {
		return err
	}
	return program.Close(ctx)
}
