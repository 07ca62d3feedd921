package cli

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/fleet"
)

func testMailNeedsTLS(t *testing.T, _ *fleet.Fleet) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(fleet.MailAddress)}}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	plain := must(fleet.NewMailbox(fleet.MailAddress))
	defer plain.Close()
	secure := must(fleet.NewMailbox(fleet.MailAddress, tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}))
	defer secure.Close()

	t.Setenv(smtpUserVariable, "auditor")
	t.Setenv(smtpPasswordVariable, fleet.Password)
	mailThrough := func(box *fleet.Mailbox, status int) string {
		_, stderr := runAudit(t, status, fleet.Inventory(specialHosts("nodns")), "--mail-to", "ops@fleet.test", "--smtp", box.Address)
		return stderr
	}
	wantIn(t, mailThrough(plain, 2), "the alert was not mailed", "STARTTLS")
	wantIn(t, mailThrough(secure, 2), "the alert was not mailed", "certificate")
	t.Setenv("SSL_CERT_FILE", saved(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))))
	mailThrough(secure, 1)
	if mails := append(plain.Log.Events(""), secure.Log.Events("")...); len(mails) != 1 {
		t.Errorf("got %v", mails)
	} else {
		wantIn(t, mails[0].Text, "Login: auditor\nTLS: true\n")
	}
}

func TestAuditEveryOutlivesAnUndeliveredAlert(t *testing.T) {
	t.Parallel()
	// The alert command fails twice. The host's flaw is a finding that needs no network.
	cmd := exec.Command("bossworker", "audit", "a[3-1]", "--steps", "dns", "--every", "0.01",
		"--alert-command", `echo >>tries; [ $(wc -l <tries) = 3 ] && echo delivered`)
	cmd.Dir = t.TempDir()
	stderr := bufio.NewScanner(must(cmd.StderrPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	complaints := 0
	for stderr.Scan() && stderr.Text() != "delivered" {
		if stderr.Text() == "bossworker: the alert command failed: exit status 1; it will be tried again" {
			complaints++
		}
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	for stderr.Scan() { // so that the audit never waits to write
		continue
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 143 || complaints != 2 {
		t.Errorf("got %v after %d complaints", err, complaints)
	}
}

func TestAuditEveryMailsOnlyChanges(t *testing.T) {
	t.Parallel()
	box, mailFlags := mailbox(t)
	// Each round takes the next inventory. The stand-in for ssh lets only "good" in.
	dir := t.TempDir()
	syscall.ForkLock.RLock() // a child of another test must not inherit it open, or it cannot be run
	err := os.WriteFile(dir+"/ssh", []byte("#!/bin/sh\ncase $* in -G*) ;; *good*) exec sh ;; *) exit 255 ;; esac\n"), 0o700)
	syscall.ForkLock.RUnlock()
	if err != nil {
		t.Fatal(err)
	}
	rounds := "good bad bad worse - - good good"
	cmd := exec.Command("sh", append([]string{"-c", `PATH=$PWD:$PATH exec bossworker "$@"`, "sh",
		"audit", "--steps", "ssh", "--every", "0.01", "--inventory-command",
		`echo >>count; set -- ` + rounds + `; shift $(($(wc -l <count) - 1)); [ $# = 0 ] && exec sleep 600; [ $1 != - ] && echo 127.0.0.1 $1`,
	}, mailFlags...)...)
	cmd.Dir = dir
	stdout := bufio.NewScanner(must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for good := 0; good < 3 && stdout.Scan(); {
		if stdout.Text() == "  good" {
			good++
		}
	}
	_ = cmd.Process.Signal(syscall.SIGTERM)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 143 {
		t.Errorf("got %v", err)
	}
	mails := box.Log.Events("")
	wants := []string{"\n  bad\n", "\n  worse\n", "could not run: the inventory command failed", "cleared: 1 host passed"}
	if len(mails) != len(wants) {
		t.Fatalf("got %v", mails)
	}
	for i, want := range wants {
		wantIn(t, strings.TrimSpace(mails[i].Text)+"\n", want)
	}
}
