package input

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func collect(lines *Lines) (items []string, err error) {
	for item, err := range lines.All() {
		if err != nil {
			return items, err
		}
		items = append(items, item)
	}
	return items, nil
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for name, file := range map[string]string{
		"clean":           "a b\né\n",
		"no last newline": "a b\né",
		"CRLF":            "a b\r\né\r\n",
		"CR":              "a b\ré\r",
		"CR CR LF":        "a b\r\r\né\r\r\n",
		"mixed":           "a b\né\r\n",
		"blank lines":     "\n\r\na b\n \t\n\né\n\n",
		"BOM":             "\ufeffa b\né\n",
		"UTF-16":          "\xff\xfea\x00 \x00b\x00\r\x00\n\x00\xe9\x00",
	} {
		for _, r := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
			if got, err := collect(NewLines(r, name)); err != nil || !slices.Equal(got, []string{"a b", "é"}) {
				t.Errorf("%s: got %q, %v", name, got, err)
			}
		}
	}
}

func TestNamesPassWhole(t *testing.T) {
	want := []string{"\xf0caf\xe9", " padded ", "a\rb"}
	if got, err := collect(NewLines(strings.NewReader(strings.Join(want, "\n")), "")); err != nil || !slices.Equal(got, want) {
		t.Errorf("lines: got %q, %v", got, err)
	}
	want = []string{"\xff\xfe", " ", "two\nlines\r"}
	if got, err := collect(NewDelimited(strings.NewReader(strings.Join(want, "\x00")), "", "\x00")); err != nil || !slices.Equal(got, want) {
		t.Errorf("NUL-separated: got %q, %v", got, err)
	}
}

type tripwire struct{ t *testing.T }

func (w tripwire) Read([]byte) (int, error) {
	w.t.Error("read past the item that was asked for")
	return 0, io.EOF
}

func TestReadingIsLazy(t *testing.T) {
	if line, _ := NewLines(io.MultiReader(strings.NewReader("1\n"), tripwire{t}), "").Next(); line != "1" {
		t.Errorf("got %q", line)
	}
	table, err := NewTable(NewLines(io.MultiReader(strings.NewReader("name\n1\n"), tripwire{t}), ""), hasName)
	if err != nil {
		t.Fatal(err)
	}
	if row, err := table.Next(); err != nil || row[0] != "1" {
		t.Errorf("got %q, %v", row, err)
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for want, r := range map[string]io.Reader{
		"list: line 2 holds a NUL byte":      strings.NewReader("a\nb\x00c\n"),
		"list: line 2 is longer than 16 MiB": strings.NewReader("a\n" + strings.Repeat("x", MaxLine+1)),
		"cannot read list: broken":           io.MultiReader(strings.NewReader("a\nhalf a na"), iotest.ErrReader(errors.New("broken"))),
	} {
		if got, err := collect(NewLines(r, "list")); fmt.Sprint(err) != want || len(got) != 1 {
			t.Errorf("got %d items and %v; want 1 and %s", len(got), err, want)
		}
	}
}

func hasName(cells []string) bool { return slices.Contains(cells, "name") }

func readTable(file string) (rows [][]string, err error) {
	table, err := NewTable(NewLines(strings.NewReader(file), "t.csv"), hasName)
	for err == nil {
		var row []string
		row, err = table.Next()
		if err == nil {
			if len(row) > len(table.Header) {
				return nil, errors.New("a row is wider than the header")
			}
			rows = append(rows, row)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return rows, err
}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	for name, file := range map[string]string{
		"clean":               "name,note\na,\"x, \"\"y\"\"\"\nb,\n",
		"semicolons":          "\ufeffname;note\r\na;\"x, \"\"y\"\"\"\r\nb;\r\n",
		"tabs":                "name\tnote\na\t\"x, \"\"y\"\"\"\nb\t\n",
		"sep line":            "sep=|\nname|note\na|\"x, \"\"y\"\"\"\nb|\n",
		"title":               "Hosts, as of May\n,\nname,note\na,\"x, \"\"y\"\"\"\n,\n\nb,\n",
		"spaces":              "name , note\na, \"x, \"\"y\"\"\"\nb , \n",
		"fenced":              "```csv\nname,note\na,\"x, \"\"y\"\"\"\nb,\n```\n",
		"two files joined":    "name,note\na,\"x, \"\"y\"\"\"\n\ufeffname, note\nb,\n",
		"wrapped heading":     "name,\"a\nnote\"\na,\"x, \"\"y\"\"\"\nb,\n",
		"inches in a heading": "name,19\" note\na,\"x, \"\"y\"\"\"\nb,\n",
		"padded":              "name,note\na,\"x, \"\"y\"\"\",,\nb,,,\n",
	} {
		if rows, err := readTable(file); err != nil || fmt.Sprintf("%q", rows) != `[["a" "x, \"y\""] ["b" ""]]` {
			t.Errorf("%s: got %q, %v", name, rows, err)
		}
	}
}

func TestQuoteInsideAPlainCellIsText(t *testing.T) {
	rows, err := readTable("name,b\n\n19\" rack , 2\n3,\"4\"\n")
	if got := fmt.Sprintf("%q", rows); err != nil || got != `[["19\" rack" "2"] ["3" "4"]]` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestQuotesKeepSpaces(t *testing.T) {
	rows, err := readTable("name,b,c\n\n\" 1\n\", 2 , \"3 \"\n4 ,\" 5\",6 ")
	if got := fmt.Sprintf("%q", rows); err != nil || got != `[[" 1\n" "2" "3 "] ["4" " 5" "6"]]` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestBadTablesAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"title\nname,n\na,1\nb,1,5\n": "t.csv: line 4 has 3 cells, but the header has 2",
		"name,n\n\na,\"1\nb,2\n":      "t.csv: line 3 is not valid CSV",
		"a,1\nb,2\n":                  "t.csv has no header row",
	} {
		if _, err := readTable(file); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add("a\r\n\nb\rc")
	f.Add("\xff\xfea\x00\n\x00")
	f.Fuzz(func(t *testing.T, file string) {
		items, _ := collect(NewLines(strings.NewReader(file), ""))
		for _, item := range items {
			if strings.TrimSpace(item) == "" || strings.Contains(item, "\x00") || strings.HasSuffix(item, "\r") {
				t.Fatalf("got the item %q", item)
			}
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add("sep=;\ntitle\nname;b\n1;\"2\n3\"\n")
	f.Add("sep=\"\nname\n")
	f.Fuzz(func(t *testing.T, file string) {
		if _, err := readTable(file); err != nil && !strings.HasPrefix(err.Error(), "t.csv") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}

func TestRowsThatAreAboutTheData(t *testing.T) {
	for table, want := range map[string]bool{
		"a;10;3.5|b;50;3.75|Total;60;7.25":      true,
		"a;1,5|b;2,25|Summe;3,75":               true,
		";a;$1,000|;b;$200|;Grand total:;1 200": true,
		"a;1|Subtotal;1|b;2|Subtotal;2":         true,
		"a;1|Subtotal;1|b;2|Subtotal;2|SUM;3":   true,
		"a;0.1|b;0.2|Total;0.3":                 true,
		"Shell;300|Total;200":                   false,
		"Total;0":                               false,
		"a;1|Total;":                            false,
		"a;1;x|Total;1;Paris":                   false,
		"a;1|b;1|c;2":                           false,
	} {
		var totals Totals
		got := false
		for row := range strings.SplitSeq(table, "|") {
			got = totals.Add(strings.Split(row, ";"))
		}
		if got != want {
			t.Errorf("the last row of %s is one of totals: got %t", table, got)
		}
	}
	for table, want := range map[string]bool{
		";(each);kg;[m/s]|a;1;2;3": true, ";-;|a;2;b": true, "---;---|a;b": true,
		"m;s|a;b": false, "m;1|2;3": false, "g kg;|1;2": false, "m|1": false, "-;-|a;b": false, "m;s|": false,
	} {
		row, below, _ := strings.Cut(table, "|")
		if got := IsUnits(strings.Split(row, ";"), func() []string { return strings.Split(below, ";") }); got != want {
			t.Errorf("the first row of %s is one of units: got %t", table, got)
		}
	}
}
