package cli

import "github.com/spf13/cobra"

// Commands returns the program's commands, for writing its manual pages and completions.
func Commands() *cobra.Command { return newRootCommand() }
