package inventory

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// Headings for each column, without case or punctuation. Where a table has
// several for one column, the earliest here wins: a "name" beside a "hostname"
// is a label, and an "address" beside an "ip" is a street.
const (
	nameHeadings = "fqdn hostname hostnamefqdn dnsname dnshostname inventoryhostname host name servername server " +
		"nodename node devicename device machinename machine computername computer vmname vm instancename systemname"
	addressHeadings = "ip ipaddress ipaddr ipadresse hostip serverip primaryip primaryipaddress ansiblehost " +
		"address addr hostaddress inet managementip mgmtip privateip privateipaddress internalip publicip publicipaddress"
	ipv4Headings = "ipv4 ipv4address ip4 primaryipv4 primaryip4"
	ipv6Headings = "ipv6 ipv6address ip6 primaryipv6 primaryip6"
	portHeadings = "sshport ansibleport port"
	userHeadings = "sshuser sshusername ansibleuser user username login"
	jumpHeadings = "jump jumphost proxyjump sshjump jumpserver bastion bastionhost auditjump"
	skipHeadings = "skip skipsteps skipstep stepstoskip auditskip"
)

// headings are the cells of a header, without case or punctuation.
type headings []string

func headingsOf(cells []string) headings {
	bare := make(headings, len(cells))
	for i, cell := range cells {
		bare[i] = strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, cell)
	}
	return bare
}

// column returns the index of the best of the given headings, or -1.
func (h headings) column(choices string) int {
	for choice := range strings.FieldsSeq(choices) {
		if i := slices.Index(h, choice); i >= 0 {
			return i
		}
	}
	return -1
}

func (h headings) addressColumns() []int {
	general, v4, v6 := h.column(addressHeadings), h.column(ipv4Headings), h.column(ipv6Headings)
	if v4 >= 0 && (general < 0 || h[general] == "address") {
		general = v4
	}
	return slices.DeleteFunc([]int{general, v6}, func(i int) bool { return i < 0 })
}

func (h headings) complete() bool { return h.column(nameHeadings) >= 0 && len(h.addressColumns()) > 0 }

// table is delimited text that has been read up to its header.
type table struct {
	headings
	headerAt int
	rows     *input.Table
}

// findTable looks for a row that names both a name and an address column. The
// search ends at the first row with an address, so no host passes for a title.
func findTable(text, source string) (table, bool) {
	lines, pastHost := input.NewLines(strings.NewReader(text), source), false
	rows, err := input.NewTable(lines, func(cells []string) bool {
		pastHost = pastHost || slices.ContainsFunc(splitLoosely(strings.Join(cells, " ")), isAddress)
		return !pastHost && headingsOf(cells).complete()
	})
	if err != nil {
		return table{}, false
	}
	return table{headingsOf(rows.Header), lines.Number(), rows}, true
}

func (t table) hosts() ([]Host, error) {
	addresses := t.addressColumns()
	name, port, user := t.column(nameHeadings), t.column(portHeadings), t.column(userHeadings)
	jump, skip := t.column(jumpHeadings), t.column(skipHeadings)
	for _, i := range append([]int{name, port, user, jump, skip}, addresses...) {
		if i >= 0 && slices.Contains(t.headings[i+1:], t.headings[i]) {
			return nil, atLine(t.headerAt, fmt.Errorf("two columns are headed %q", t.headings[i]))
		}
	}

	var hosts []Host
	for {
		cells, err := t.rows.Next()
		if errors.Is(err, io.EOF) {
			return hosts, nil
		} else if err != nil {
			return nil, err
		}
		if t.isFiller(cells) {
			continue
		}
		cell := func(i int) string {
			if i < 0 || i >= len(cells) || cells[i] == `\N` || cells[i] == "NULL" {
				return ""
			}
			return strings.TrimSpace(cells[i])
		}
		given := slices.DeleteFunc(slices.Clone(addresses), func(i int) bool { return cell(i) == "" })
		if len(given) == 0 {
			given = addresses[:1] // to report it as missing
		}
		for _, address := range given {
			h, err := record{cell(name), cell(address), cell(port), cell(user), cell(jump), cell(skip)}.host(t.rows.Line())
			if err != nil {
				return nil, err
			}
			if hosts = append(hosts, h); len(hosts) > maxHosts {
				return nil, atLine(t.rows.Line(), errTooMany)
			}
		}
	}
}

// isFiller reports whether a row lists no host: it is a rule, the header again,
// a comment that a spreadsheet has put in quotes, or psql's count of rows.
func (t table) isFiller(cells []string) bool {
	first, bare := strings.TrimSpace(cells[0]), headingsOf(cells)
	if input.Filled(cells[1:]) == 0 && (isComment(first) || strings.HasSuffix(first, " rows)") || first == "(1 row)") {
		return true
	}
	return strings.Join(bare, "") == "" || slices.Equal(bare, t.headings)
}
