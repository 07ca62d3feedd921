package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

// The flags of GNU parallel 20221122 and GNU xargs 4.9, in their first spelling.
const theirFlags = `debug xargs m X v sql sql-master sql-worker sql-and-worker joblog results resume resume-failed retry-failed
silent keep-order no-keep-order group g ungroup latest-line line-buffer tmux tmux-pane null quote parens plus I
extensionreplace U basenamereplace dirnamereplace basenameextensionreplace seqreplace slotreplace jobs delay ssh-delay
load noswap max-line-length-allowed number-of-cpus number-of-sockets number-of-cores number-of-threads
use-sockets-instead-of-threads use-cores-instead-of-threads use-cpus-instead-of-cores shell-quote nice tag tag-string
ctag ctag-string color color-failed onall nonall filter-hosts sshlogin sshloginfile controlmaster ssh transfer-file
return trc transfer cleanup basefile template B ctrl-c no-ctrl-c work-dir W rsync-opts tmpdir use-compress-program
use-decompress-program compress open-tty tty T H dry-run progress eta bar total-jobs shuf arg-sep arg-file-sep trim env
recordenv session plain profile tollef gnu link linkinputsource bibtex will-cite halt-on-error limit memfree memsuspend
retries timeout term-seq max-procs delimiter max-chars arg-file no-run-if-empty replace E eof process-slot-var max-args
max-replace-args col-sep csv L max-lines interactive verbose version min-version show-limits exit semaphore
semaphore-timeout semaphore-name fg bg wait shebang Y skip-first-line bug pipe round-robin recstart recend regexp
remove-rec-sep output-as-files block-size block-timeout header cat fifo pipe-part tee shard bin group-by hgrp embed filter
shell-completion rpl 0 a C d D e i J j k l M N n o P p r S s t u V x`

func TestEveryFlagOfTheOtherToolsIsTakenOrExplained(t *testing.T) {
	for name := range strings.FieldsSeq(theirFlags) {
		root := Commands()
		cmd, _, _ := root.Find([]string{"run"})
		flag, known := "--"+name, cmd.Flags().Lookup(name) != nil
		if len(name) == 1 {
			flag, known = "-"+name, cmd.Flags().ShorthandLookup(name) != nil
		}
		way := ourWay(name)
		if known == (way != "") {
			t.Errorf("%s: known is %t, and the advice is %q", flag, known, way)
		}
		if known {
			continue
		}
		root.SetArgs([]string{"run", flag, "true"})
		root.SetOut(io.Discard)
		got := fmt.Sprint(root.Execute())
		if !strings.HasSuffix(got, flag+"; "+way) {
			t.Errorf("%s: got %q", flag, got)
		}
	}
}
