//go:build !linux

package main

import "errors"

func adoptOrphans() error { return errors.New("the soak watches processes through Linux's /proc") }
