package cli

import (
	"bufio"
	"encoding/csv"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/textproto"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/bossworker/bossworker/test/testproc"
)

// rawServer notes each request as it was written, which package net/http would
// refuse or tidy. It also acts as a proxy. A target that ends in "?to=HEX"
// redirects to the text that HEX spells.
type rawServer struct {
	listener net.Listener
	mu       sync.Mutex
	seen     map[string]bool
}

func startRawServer(t *testing.T) *rawServer {
	s := &rawServer{listener: must(net.Listen("tcp", "127.0.0.1:0")), seen: map[string]bool{}}
	t.Cleanup(func() { _ = s.listener.Close() })
	go func() {
		for {
			conn, err := s.listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

func (s *rawServer) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for reader := textproto.NewReader(bufio.NewReader(conn)); ; {
		line, lineErr := reader.ReadLine()
		header, headerErr := reader.ReadMIMEHeader()
		if lineErr != nil || headerErr != nil {
			return
		}
		target := strings.TrimSuffix(strings.TrimPrefix(line, "GET "), " HTTP/1.1")
		// net/http can send some paths that begin with two slashes only as a whole URL.
		target = strings.Replace(target, "http://"+s.listener.Addr().String()+"//", "//", 1)
		s.mu.Lock()
		s.seen[target+" Host="+header.Get("Host")+" "+header.Get("Authorization")] = true
		s.mu.Unlock()
		status := "200 OK"
		if _, encoded, redirects := strings.Cut(target, "?to="); redirects {
			status = "302 Found\r\nLocation: " + string(must(hex.DecodeString(encoded)))
		}
		fmt.Fprintf(conn, "HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n", status)
	}
}

func (s *rawServer) takeSeen() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := maps.Clone(s.seen)
	clear(s.seen)
	return seen
}

// awkwardURLs are all on the server's port of 127.0.0.1, or else go through it as a proxy.
func awkwardURLs(n int, port string) []string {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	some := func(choices ...string) (s string) {
		for range random.IntN(7) {
			s += pick(choices...)
		}
		return s
	}
	text := func() string {
		return some("a", "B", "/", "/", "//", `\`, ".", "..", "/../", "%2e", "%2E%2e", "%2F", "%41", "%", "%zz", "%c3%bc", " ", "\t", "ü", "漢", "😀",
			"|", "{", "}", "[", "]", "`", "'", `"`, "<", ">", "+", "&", "=", ";", ",", "@", "~", "*", "$", "!", "(", "^")
	}
	authority := func() string {
		return pick("", "", "", "me:pw@", "m%65:p%40ss@", "ü:a b@", "me@", ":pw@", "a@b:c@") + pick(
			"127.0.0.1:"+port, "0x7f.1:"+port, "2130706433:0"+port, "127.1.:"+port, "１２７.0.0.1:"+port,
			"site.example", "SITE.Example:80", "site.example:", "site.example.:8080", "BÜCHER.example", "faß.example", "ｓite。example",
			"s%69te.example", "so\u00adft.example", "xn--bcher-kva.example", "a_b.example", "-a.example", "漢字.example",
			"a b.example", "site.example:99999", "1.2.3.4.5", "xn--a.example")
	}
	ending := func() string { return pick("", "", "?", "?"+text(), "#"+text(), "?"+text()+"#"+text()) }
	urls := make([]string, n)
	for i := range urls {
		urls[i] = pick("http://", "http://", "HTTP://", `http:\\`, "http:/", "http:///") + authority() + "/" + text()
		if i%2 == 0 {
			urls[i] += ending()
			continue
		}
		location := pick("a", "./", "../", "/a", "?a", "http:a", "//"+authority()+"/", `\\`+authority()+`\`, "http://"+authority()+"/") + text() + ending()
		urls[i] += "?to=" + hex.EncodeToString([]byte(location))
	}
	return urls
}

func TestURLsAsksForWhatNodesURLDoes(t *testing.T) {
	testproc.Need(t, "node")
	server := startRawServer(t)
	_, port, _ := net.SplitHostPort(server.listener.Addr().String())
	urls := awkwardURLs(1000, port)

	node := exec.Command("node", "testdata/urls_fetch.mjs", port)
	node.Stdin = strings.NewReader(string(must(json.Marshal(urls))))
	var finalURLs []string // empty for one that is invalid
	if err := json.Unmarshal(must(node.Output()), &finalURLs); err != nil {
		t.Fatal(err)
	}
	fromNode := server.takeSeen()

	useProxy(t, "http://"+server.listener.Addr().String())
	var table strings.Builder
	rows := [][]string{{"url", "number"}}
	for i, url := range urls {
		rows = append(rows, []string{url, strconv.Itoa(i)})
	}
	if err := csv.NewWriter(&table).WriteAll(rows); err != nil {
		t.Fatal(err)
	}
	i := 0
	for line := range strings.Lines(launch(t, "urls", "--json", "-k", "--timeout", "0", saved(t, table.String())).exit(1)) {
		var r urlResult
		if err := json.Unmarshal([]byte(line), &r); err != nil || (r.Verdict == "exists") != (finalURLs[i] != "") {
			t.Errorf("%q: got %s, and node ended at %q", urls[i], line, finalURLs[i])
		}
		i++
	}
	fromUs := server.takeSeen()
	if i != len(urls) || len(fromNode) < len(urls)/2 {
		t.Errorf("%d results, and %d requests from node", i, len(fromNode))
	}
	for request := range fromNode {
		if !fromUs[request] {
			t.Errorf("only node asked for %s", request)
		}
	}
	for request := range fromUs {
		if !fromNode[request] {
			t.Errorf("only we asked for %s", request)
		}
	}
}
