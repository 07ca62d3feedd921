package docs_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
)

func TestWorkersRunUnderThePagesSandbox(t *testing.T) {
	example := regexp.MustCompile("`(bwrap [^`]+)`").FindStringSubmatch(read(t, "docs/service.md"))
	if example == nil {
		t.Fatal("docs/service.md has no line for bwrap")
	}
	wrap := strings.Fields(example[1])
	// Many containers forbid new namespaces, so CI may lack this too.
	if err := exec.Command("bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--unshare-all", "true").Run(); err != nil {
		t.Skip("needs bubblewrap, and the right to make namespaces:", err)
	}
	pool, err := client.Start(client.Config{Workers: 1, Wrap: wrap})
	must(t, err)
	defer pool.Close()
	out, err := shell.Submit(t.Context(), pool, "readlink /proc/self/ns/net").Wait(t.Context())
	must(t, err)
	own, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	if theirs := strings.TrimSpace(string(out)); theirs == own || theirs == "" {
		t.Errorf("the job's network namespace is %q, and the test's is %q", theirs, own)
	}
}
