package input

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

// endless repeats its text.
type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), len(p)/len(e))), nil
}

func TestTheLongestLine(t *testing.T) {
	longest := strings.Repeat("x", MaxLine)
	// A byte order mark makes the reads small, and none may search the whole line again.
	got, err := collect(NewLines(strings.NewReader("\ufeff"+longest+"\r\n"+longest+"x\n"), "list"))
	if len(got) != 1 || got[0] != longest || fmt.Sprint(err) != "list: line 2 is longer than 16 MiB" {
		t.Errorf("got %d items and %v", len(got), err)
	}
}

func TestNULsAreRefusedBeforeTheLineEnds(t *testing.T) {
	if _, err := collect(NewLines(io.MultiReader(strings.NewReader("a\x00b"), tripwire{t}), "list")); fmt.Sprint(err) != "list: line 1 holds a NUL byte" {
		t.Errorf("got %v", err)
	}
}

func TestAnOpenQuoteDoesNotSwallowEndlessInput(t *testing.T) {
	for _, rest := range []endless{"\n", endless(strings.Repeat(",", 99) + "\n"), endless(strings.Repeat("x", 999) + "\n")} {
		table, err := NewTable(NewLines(io.MultiReader(strings.NewReader("name\n\n\"a\n"), rest), "t.csv"), hasName)
		if err == nil {
			_, err = table.Next()
		}
		if !strings.HasPrefix(fmt.Sprint(err), "t.csv: line 3 begins a row of over") {
			t.Errorf("got %v", err)
		}
	}
}

func endlessRows(value string) Rows {
	return func(yield func(Row, error) bool) {
		for more := true; more; {
			more = yield(Row{Values: []string{value}}, nil)
		}
	}
}

func rowsOf(values ...string) Rows {
	return func(yield func(Row, error) bool) {
		for _, value := range values {
			if !yield(Row{Values: []string{value}}, nil) {
				return
			}
		}
	}
}

func TestAProductWithAnEndlessListEnds(t *testing.T) {
	var errs []error
	for _, err := range Product(rowsOf("a"), endlessRows(strings.Repeat("x", 1<<20))) {
		errs = append(errs, err)
	}
	if len(errs) != 1 || !strings.Contains(fmt.Sprint(errs), "put the longest first") {
		t.Errorf("got %v", errs)
	}
	for row, err := range Product(endlessRows("a"), rowsOf()) {
		t.Fatalf("an empty list gave %q, %v", row, err)
	}
	for row, err := range ZipLongest([]Rows{endlessRows("a"), rowsOf()}) {
		t.Fatalf("a link with an empty list gave %q, %v", row, err)
	}
}
