package login

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

// knownHostsKeywords are the settings that name known_hosts files.
var knownHostsKeywords = []string{"userknownhostsfile", "globalknownhostsfile"}

// knownHosts finds out under which of its names a host's key is stored. ssh looks
// under one name only, and a login with the wrong one is penalised by the server.
// The key itself is always judged by ssh. The zero value is ready.
type knownHosts struct {
	// files holds a func() *knownHostsFile for each path, which reads it once.
	files sync.Map
}

// keyName is how known_hosts spells a host.
func keyName(name string, port int) string {
	if port == defaultPort || port == 0 {
		return name
	}
	return fmt.Sprintf("[%s]:%d", name, port)
}

// aliasFor returns a HostKeyAlias if the first of the names has no entry, but another has.
func (k *knownHosts) aliasFor(values evaluated, names []string, port int) string {
	if len(names) == 1 {
		return ""
	}
	var files []*knownHostsFile
	for _, keyword := range knownHostsKeywords {
		for path := range strings.FieldsSeq(values[keyword]) {
			read, _ := k.files.LoadOrStore(path, sync.OnceValue(func() *knownHostsFile { return readKnownHosts(path) }))
			files = append(files, read.(func() *knownHostsFile)())
		}
	}
	for i, name := range names {
		// ssh also accepts an entry without the port.
		for _, spelling := range slices.Compact([]string{keyName(name, port), name}) {
			if !slices.ContainsFunc(files, func(f *knownHostsFile) bool { return f.has(spelling) }) {
				continue
			}
			if i == 0 {
				return ""
			}
			return spelling
		}
	}
	return ""
}

// knownHostsFile is the host field of each line.
type knownHostsFile struct {
	names    map[string]bool
	hashed   []hashedName
	patterns []patternList
}

type hashedName struct{ salt, sum []byte }

type patternList struct{ included, excluded []string }

// readKnownHosts takes a file that it cannot read to be empty, as ssh does.
func readKnownHosts(path string) *knownHostsFile {
	text, _ := os.ReadFile(path)
	f := &knownHostsFile{names: map[string]bool{}}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(strings.TrimPrefix(strings.TrimSpace(line), "@cert-authority"))
		if len(fields) >= 3 && fields[0][0] != '#' && fields[0] != "@revoked" {
			f.add(fields[0])
		}
	}
	return f
}

func (f *knownHostsFile) add(field string) {
	if encoded, isHashed := strings.CutPrefix(field, "|1|"); isHashed {
		encodedSalt, encodedSum, _ := strings.Cut(encoded, "|")
		salt, _ := base64.StdEncoding.DecodeString(encodedSalt) // a damaged line matches nothing
		sum, _ := base64.StdEncoding.DecodeString(encodedSum)
		f.hashed = append(f.hashed, hashedName{salt, sum})
		return
	}
	field = strings.ToLower(field)
	if !strings.ContainsAny(field, "*?!") {
		for name := range strings.SplitSeq(field, ",") {
			f.names[name] = true
		}
		return
	}
	var list patternList
	for pattern := range strings.SplitSeq(strings.ReplaceAll(field, "[", `\[`), ",") {
		if excluded, negated := strings.CutPrefix(pattern, "!"); negated {
			list.excluded = append(list.excluded, excluded)
		} else {
			list.included = append(list.included, pattern)
		}
	}
	f.patterns = append(f.patterns, list)
}

func (f *knownHostsFile) has(name string) bool {
	matches := func(l patternList) bool { return anyMatches(l.included, name) && !anyMatches(l.excluded, name) }
	isHashOfName := func(h hashedName) bool {
		mac := hmac.New(sha1.New, h.salt)
		_, _ = mac.Write([]byte(name))
		return bytes.Equal(mac.Sum(nil), h.sum)
	}
	return f.names[name] || slices.ContainsFunc(f.patterns, matches) || slices.ContainsFunc(f.hashed, isHashOfName)
}
