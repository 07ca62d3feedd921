package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// errNoNamespace means that the system lets this user mount nothing.
var errNoNamespace = errors.New("a small disk cannot be mounted")

// soakFullDisk soaks a daemon whose disk another program keeps filling.
func (s *soak) soakFullDisk(q quota) error {
	disk, err := mountSmallDisk(s.dir)
	if err != nil {
		return err
	}
	defer disk.Close()
	root := fmt.Sprintf("/proc/%d/fd/%d", ownPID, disk.Fd())
	filler := filepath.Join(root, "filler")

	v := s.loneService(filepath.Join(root, "queue"))
	v.smallDisk = true
	v.mend = func() { _ = os.Remove(filler) } // it may not be there
	if err := v.probeFullDisk(filler); err != nil {
		return err
	}
	fillOrEmpty := func(d random) error {
		if os.Remove(filler) == nil {
			return nil
		}
		s.injected.add("disk filled")
		defer time.Sleep(d.duration(200 * time.Millisecond))
		return fillDisk(filler)
	}
	v.outages = append(v.outages, fillOrEmpty, fillOrEmpty)
	return v.runWithOutages(q)
}

// probeFullDisk fills the disk under running jobs, which then write more than the daemon
// has reserved. They must have their results while it is still full.
func (v *service) probeFullDisk(filler string) error {
	if err := v.start(); err != nil {
		return err
	}
	newCall := func(j Job) *submission {
		c := &call{way: "Enqueue", steps: 1, jobs: slices.Repeat([]Job{j}, 4), smallDisk: true, began: now()}
		v.number(c) // the record has room at the start of a target
		return v.newSubmission(context.Background(), v.anyPool(), c)
	}
	heavy, late := newCall(Job{Act: wait, OutputSize: maxPayload}), newCall(Job{})
	heavy.enqueue()
	v.awaitStarts(heavy.call)
	if err := fillDisk(filler); err != nil {
		return err
	}
	v.injected.add("disk filled")
	for _, j := range heavy.jobs {
		v.record[j.ID].released.Store(true)
	}
	heavy.collect()
	accepted := late.enqueue()
	v.mend()
	if accepted {
		late.collect()
	}
	v.removeResults(v.anyPool())
	return v.shutDown("a full disk")
}

// mountSmallDisk returns the root of a new file system. It is mounted on dir only in the
// namespace of a shell that ends at once, and lasts until the root is closed.
func mountSmallDisk(dir string) (*os.File, error) {
	const script = `mount -t tmpfs -o size=192m none "$0" && cd "$0" && echo && read -r line`
	shell := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", script, dir)
	shell.Stderr = os.Stderr
	stdin, stdinErr := shell.StdinPipe()
	mounted, stdoutErr := shell.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, shell.Start()); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoNamespace, err)
	}
	defer func() {
		_ = stdin.Close()
		_ = shell.Wait() // it fails to read its line
	}()
	if _, err := mounted.Read(make([]byte, 1)); err != nil {
		return nil, errNoNamespace
	}
	return os.Open(fmt.Sprintf("/proc/%d/cwd", shell.Process.Pid))
}

// fillDisk has another program write the file, which thus does not count as the application's.
func fillDisk(path string) error {
	dd := exec.Command("dd", "if=/dev/zero", "of="+path, "bs=1M")
	dd.Env = []string{"LC_ALL=C"}
	if out, err := dd.CombinedOutput(); !bytes.Contains(out, []byte("No space left")) {
		return fmt.Errorf("filling the disk: %w: %s", err, out)
	}
	return nil
}
