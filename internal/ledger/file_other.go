//go:build !linux

package ledger

import "os"

func anonymousFile() (*os.File, error) {
	file, err := os.CreateTemp("", "bossworker-ledger")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
