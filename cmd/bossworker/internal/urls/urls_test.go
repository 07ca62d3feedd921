package urls

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

func readAll(text, column string) string {
	var got []string
	for entry, err := range read(input.NewLines(strings.NewReader(text), "list"), column) {
		if err != nil {
			entry.Text = err.Error()
		}
		got = append(got, strings.TrimSpace(entry.Text+" "+entry.Fault))
	}
	return strings.Join(got, " + ")
}

func TestListsAndTablesGiveTheSameURLs(t *testing.T) {
	const a, b = "http://a.test/x", "https://b.test/y?q=1"
	for _, text := range []string{
		"A\nB", "\ufeffURL\r\n# a comment\r\nA\r\n\r\n  \"B\" \r\n", "Our links\n\nLinks\nA # note\nB\t# note\n",
		"url,title\nA,\"One, two\"\n,none\nB,Three\n", "Report\n;;\nTitle;Address;Size\nOne;A;1\n# off\nTwo;B;2\n",
		"#,Page,Status\n1,A,200\n2,B,404\n", "address\twebsite\n1 High St\tA\n2 Low St\tB\n", "| Name | Link |\n|---|---|\n| One | A |\n| Two | B |\n",
		"A\tOne\nB\tTwo\n", "\"A\",\"One\"\n\"B\",\"Two\"\n", "One,A,1\nTwo,B,2\n", "- A\n* [Two](B)\n", "```\n<A>\n'B'\n```\n", "A, One\nB\n",
		"1. A\n2. B\n",
		"source,url\nhttp://c.test/,A\nhttp://c.test/,B\n", "URL,\nA,\nB,\n", "sep=;\nurl;n\nA;1\nB;2\n",
	} {
		text = strings.NewReplacer("Address", "Address", "A", a, "B", b).Replace(text)
		if got := readAll(text, ""); got != a+" + "+b {
			t.Errorf("%q: got %s", text, got)
		}
	}
}

func TestWhatIsDoubtfulIsKeptOrNamed(t *testing.T) {
	const several = "the line has several URLs; put each on a line of its own"
	for _, test := range []struct{ text, column, want string }{
		{"two words\nhttp://a.test/1,2 3;4#5\n", "", "two words + http://a.test/1,2 3;4#5"},
		{"a.test/?u=http://b.test/, c\na.test/x,http://b.test\n", "", "a.test/?u=http://b.test/, c + a.test/x,http://b.test"},
		{"http://a.test/ http://b.test/\n", "", "http://a.test/ http://b.test/ " + several},
		{"[a](http://a.test/) [b](https://b.test/)\n", "", "http://a.test/) [b](https://b.test/ " + several},
		{"name,site\nOne,a.test\n", "", "a.test"},
		{"url,n\nhttp://a.test/1,2,3\nb.test,4\n", "", "http://a.test/1 line 2 has more cells than the header; put a cell that holds a separator in double quotes + b.test"},
		{"from,to\nhttp://a.test,http://b.test\n", "", `the columns ["from" "to"] all hold URLs; choose one with --column`},
		{"from,to\nhttp://a.test,http://b.test\n", "To", "http://b.test"},
		{"from,to\nhttp://a.test,http://b.test\n", "via", `--column: no column is headed "via"`},
		{"http://a.test,One\nhttp://b.test,Two\n", "1", "http://a.test + http://b.test"},
		{"url,title\nhttp://a.test,One\n", "3", "--column 3: the columns are 1 to 2"},
		{"url,title\n", "", ""},
	} {
		if got := readAll(test.text, test.column); got != test.want {
			t.Errorf("%q: got %q, want %q", test.text, got, test.want)
		}
	}
}

var addresses = map[string]address{
	"example.test/a?u=http://b": "https://example.test/a?u=http://b", "localhost:8080": "https://localhost:8080/", "[::1]/a#b": "https://[::1]/a",
	"HTTP://Example.test:80": "http://example.test/", "http://a.test/caf\xe9": "http://a.test/caf%E9",
	"mailto:a@example.test": "", "tel:+123": "", "./a.html": "", "/a": "", "": "", "ftp://a.test/": "",
}

func TestParse(t *testing.T) {
	for text, want := range addresses {
		if got, err := parse(text); got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

// FuzzParse checks that whatever is accepted can be split and requested, and that no text upsets the reader.
func FuzzParse(f *testing.F) {
	for text := range addresses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		readAll(text, "")
		Redact(text)
		a, err := parse(text)
		if err != nil {
			return
		}
		if p := a.split(); p.scheme != "http" && p.scheme != "https" || p.host == "" || strings.ContainsAny(p.host+p.target, " \r\n#") {
			t.Fatalf("%q became %+v", text, p)
		}
	})
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"http://u:secret@a.test/": "http://u:xxxxx@a.test/", "https://token@a.test": "https://xxxxx@a.test", "u:secret@a.test/x": "u:xxxxx@a.test/x",
		"http://u:se@cret@a.test/@me": "http://u:xxxxx@a.test/@me", "http://u:se/cr#et@a.test/": "http://u:xxxxx@a.test/", "ftp://u:secret@a.test": "ftp://u:xxxxx@a.test",
		"https://a.test:8/@me?m=a@b": "https://a.test:8/@me?m=a@b", "mailto:a@b.test": "mailto:a@b.test", "a@b.test": "a@b.test",
	} {
		if got := Redact(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestCookiesGoOnlyWhereTheyBelong(t *testing.T) {
	var jar cookies
	jar.store("https://www.a.test/dir/page", []string{
		`own={"a": 1}`, "wide=1; Domain=a.test; Path=/", "secure=1; Secure; Path=/", "foreign=1; Domain=b.test", "gone=1; Max-Age=0",
		"large=" + strings.Repeat("x", maxCookieSize),
	})
	for to, want := range map[address]string{
		"https://www.a.test/dir/other": `own={"a": 1}; wide=1; secure=1`, "http://www.a.test/": "wide=1", "https://m.a.test/dir/": "wide=1", "https://b.test/": "",
	} {
		if got := jar.header(to); got != want {
			t.Errorf("%s: got %q, want %q", to, got, want)
		}
	}
}

func TestRetryAfterHeader(t *testing.T) {
	for value, want := range map[string]string{
		"": "0s false", "soon": "0s false", "-5": "0s false", "NaN": "0s false", "0": "0s true", "1.5": "1.5s true", "120": "2m0s true",
		"Sun, 06 Nov 1994 09:49:37 GMT": "1h0m0s true", "Sun, 06 Nov 1994 07:00:00 GMT": "0s true", "99999999999999": "596523h14m7s true",
	} {
		header := http.Header{"Retry-After": {value}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}}
		if got := fmt.Sprint(retryAfter(header)); got != want {
			t.Errorf("%q: got %s, want %s", value, got, want)
		}
	}
}

func TestAHostThatOnlyRefusesIsGivenUp(t *testing.T) {
	for wait, want := range map[time.Duration]time.Duration{0: 31 * time.Second, time.Minute: 5 * time.Minute, 2 * time.Minute: 4 * time.Minute, time.Hour: 0} {
		synctest.Test(t, func(t *testing.T) {
			var r refusals
			start := time.Now()
			for r.givenUpFor("a") == 0 {
				for range 32 { // all under way together
					_, _ = r.add("a", wait, 1, errors.New("refused"))
				}
				if r.givenUpFor("a") == 0 {
					time.Sleep(time.Until(r.hosts["a"].until))
				}
			}
			if waited := time.Since(start); waited != want || r.givenUpFor("b") != 0 {
				t.Errorf("Retry-After %v: gave up after %v, want %v", wait, waited, want)
			}
			time.Sleep(max(wait, minGiveUp))
			if r.givenUpFor("a") != 0 {
				t.Errorf("Retry-After %v: the host is never asked again", wait)
			}
		})
	}
}

func TestTheCacheKeepsWhatWasUsedLast(t *testing.T) {
	var c cache
	page := func(i int) request { return request{URL: address(fmt.Sprint(strings.Repeat("x", 64<<10), i))} }
	const pages = 3 * cacheSize / (64 << 10)
	for i := range pages {
		c.put(page(i), &outcome{})
		if _, kept := c.get(page(0)); !kept {
			t.Fatalf("a page in use was forgotten after %d others", i)
		}
	}
	if kept := len(c.recent) + len(c.older); kept > pages/3+2 || kept < pages/6 {
		t.Errorf("%d of %d pages are kept", kept, pages)
	}
}
