//go:build !linux

package pipes

func setSize(int, int) {}
