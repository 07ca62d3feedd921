package blocks

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

var csvRows = Records{CSVSeparators: ",;"}

// contents returns what each block's command would read.
func contents(t rapid.TB, data string, blocks iter.Seq2[Block, error]) (all []string) {
	for block, err := range blocks {
		if err != nil {
			t.Fatal(err)
		}
		part := data[block.Offset : block.Offset+block.Length]
		if block.Data != nil && string(block.Data) != part {
			t.Fatalf("the block at %d holds %q, want %q", block.Offset, block.Data, part)
		}
		all = append(all, string(block.Header)+part)
	}
	return all
}

func TestWhereAStreamIsCut(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   string // a bar marks each cut
	}{
		{Config{Records: Lines, Size: 5}, "1\n2\n|3\n44\n|a long one\n|5\nend"},
		{Config{Records: Lines, Count: 2}, "1\n\n|\xff\x00\r\n4\n|5"},
		{Config{Records: Records{Start: ">"}, Count: 1}, "title\n|>a\nAC\n|>b\nGT\n"},
		{Config{Records: Records{Start: ">", End: "\n"}, Size: 1}, ">a>b\n|>c\n"},
		{Config{Records: Records{End: "\n\n"}, Size: 7}, "a\nb\n\n|c\n\nd\n\n|e\n\n"},
		{Config{Size: 3}, "abc|de\n|g"},
		{Config{Records: csvRows, Count: 1}, "\ufeff\"a\nb\",1\n|19\" rack; \"\"\"\n\"\n|\"\",2\r\n|3"},
	} {
		data := strings.ReplaceAll(c.want, "|", "")
		got := strings.Join(contents(t, data, Stream(strings.NewReader(data), c.config)), "|")
		if got != c.want {
			t.Errorf("%+v: got %q, want %q", c.config, got, c.want)
		}
	}
}

func TestEveryBlockHasTheHeader(t *testing.T) {
	config := Config{Records: Lines, Size: 2, HeaderLines: 2}
	for data, want := range map[string]string{"a\nb\n1\n2\n": "a\nb\n1\n|a\nb\n2\n", "a\n": "a\n", "": ""} {
		file := strings.NewReader(data)
		for _, blocks := range []iter.Seq2[Block, error]{Stream(file, config), Parts(file, file.Size(), config)} {
			got := strings.Join(contents(t, data, blocks), "|")
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

type zeros struct{ read int }

func (z *zeros) Read(p []byte) (int, error) {
	z.read += len(p)
	return len(p), nil
}

func TestARecordWithNoEndIsRefused(t *testing.T) {
	endless := new(zeros)
	var last error
	for _, err := range Stream(io.MultiReader(strings.NewReader("a\n"), endless), Config{Records: Lines, Size: 1 << 20}) {
		last = err
	}
	if !errors.Is(last, ErrTooLong) || fmt.Sprint(last) != "the record at byte 2 is longer than 128 MiB" || endless.read > MaxSize+minRead {
		t.Errorf("got %v after %d bytes", last, endless.read)
	}
}

// checkCuts checks that blocks make up the data, and are cut only between records.
func checkCuts(t rapid.TB, data string, config Config) {
	whole := contents(t, data, Stream(strings.NewReader(data), config))
	trickled := contents(t, data, Stream(iotest.OneByteReader(strings.NewReader(data)), config))
	if !slices.Equal(whole, trickled) {
		t.Fatalf("the cuts depend on the reads: %q and %q", whole, trickled)
	}
	ways := [][]string{whole}
	if config.CanSeek() {
		ways = append(ways, contents(t, data, Parts(strings.NewReader(data), int64(len(data)), config)))
	}
	for _, blocks := range ways {
		if strings.Join(blocks, "") != data || slices.Contains(blocks, "") {
			t.Fatalf("%q are not the blocks of %q", blocks, data)
		}
		cut := 0
		for _, block := range blocks {
			cut += len(block)
			if cut < len(data) && (!strings.HasSuffix(data[:cut], config.Records.End) || !strings.HasPrefix(data[cut:], config.Records.Start)) {
				t.Fatalf("%q is cut within a record, at %d", data, cut)
			}
		}
	}
}

func FuzzCuts(f *testing.F) {
	f.Add("a\n>b\n>c", ">", "\n", uint8(3), uint8(0), false)
	f.Add("\"a\n\",b\nc\n", "", "", uint8(1), uint8(1), true)
	f.Fuzz(func(t *testing.T, data, start, end string, size, count uint8, asCSV bool) {
		config := Config{Records: Records{Start: start, End: end}, Size: int64(size) + 1, Count: int(count)}
		if asCSV {
			config.Records = csvRows
		}
		checkCuts(t, data, config)
	})
}

func TestBlocksMakeUpTheInput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := func(most int) *rapid.Generator[string] {
			return rapid.StringOfN(rapid.SampledFrom([]rune("ab\n")), 0, most, -1)
		}
		records := Records{Start: word(2).Draw(t, "start"), End: word(2).Draw(t, "end")}
		config := Config{Records: records, Size: rapid.Int64Range(1, 12).Draw(t, "size"), Count: rapid.IntRange(0, 3).Draw(t, "count")}
		padding := strings.Repeat("x", rapid.SampledFrom([]int{0, 0, 4090}).Draw(t, "padding")) // up to the edge of a read
		if records == (Records{}) {
			padding = ""
		}
		checkCuts(t, padding+word(40).Draw(t, "data"), config)
	})
}

func TestEachBlockOfCSVHoldsWholeRows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cell := rapid.StringOfN(rapid.SampledFrom([]rune("a\",\n ")), 1, 5, -1)
		rows := rapid.SliceOf(rapid.SliceOfN(cell, 2, 2)).Draw(t, "rows")
		var file bytes.Buffer
		_ = csv.NewWriter(&file).WriteAll(rows)
		data := file.String()
		config := Config{Records: csvRows, Size: rapid.Int64Range(1, 40).Draw(t, "size"), Count: rapid.IntRange(0, 2).Draw(t, "count")}
		checkCuts(t, data, config)
		var got [][]string
		for _, block := range contents(t, data, Stream(&file, config)) {
			some, err := csv.NewReader(strings.NewReader(block)).ReadAll()
			if err != nil {
				t.Fatalf("the block %q: %v", block, err)
			}
			got = append(got, some...)
		}
		if !slices.EqualFunc(got, rows, slices.Equal) {
			t.Fatalf("got %q, want %q", got, rows)
		}
	})
}
