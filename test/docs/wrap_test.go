package docs_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestWorkersRunUnderThePagesSandbox(t *testing.T) {
	example := regexp.MustCompile("`(bwrap [^`]+)`").FindStringSubmatch(read(t, "docs/service.md"))
	if example == nil {
		t.Fatal("docs/service.md has no line for bwrap")
	}
	wrap := strings.Fields(example[1])
	if err := exec.Command("bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--unshare-all", "true").Run(); err != nil {
		testproc.Unavailable(t, "needs bubblewrap, and the right to make namespaces: "+err.Error())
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
