package inventory

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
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

// headerSearch is how many lines of titles and notes may stand above the header.
const headerSearch = 100

// table is delimited text whose header has been found.
type table struct {
	body      string // what follows the header
	separator rune
	headerAt  int
	headings  []string
}

// findTable looks for a line that names both a name and an address column. The
// search ends at the first line with an address, so no host passes for a title.
func findTable(text string) (table, bool) {
	for number := 1; text != "" && number <= headerSearch; number++ {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		comment := strings.HasPrefix(strings.TrimSpace(line), "#")
		if !comment && slices.ContainsFunc(splitLoosely(line), isAddress) {
			break
		}
		for _, separator := range ",\t;|" {
			t := table{body: text, separator: separator, headerAt: number}
			cells, _ := t.reader(line).Read()
			t.headings = headings(cells)
			// "# name<TAB>address" may be a remark over a hosts-style list in any order.
			if t.isHeader() && (!comment || separator != '\t' || len(cells) > 2) {
				return t, true
			}
		}
	}
	return table{}, false
}

func headings(cells []string) []string {
	bare := make([]string, len(cells))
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

func (t table) reader(text string) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma = t.separator
	r.FieldsPerRecord = -1
	r.LazyQuotes = true // 19" rack
	r.TrimLeadingSpace = t.separator != '\t'
	return r
}

// column returns the index of the best of the given headings, or -1.
func (t table) column(choices string) int {
	for choice := range strings.FieldsSeq(choices) {
		if i := slices.Index(t.headings, choice); i >= 0 {
			return i
		}
	}
	return -1
}

func (t table) isHeader() bool { return t.column(nameHeadings) >= 0 && len(t.addressColumns()) > 0 }

func (t table) addressColumns() []int {
	general, v4, v6 := t.column(addressHeadings), t.column(ipv4Headings), t.column(ipv6Headings)
	if v4 >= 0 && (general < 0 || t.headings[general] == "address") {
		general = v4
	}
	return slices.DeleteFunc([]int{general, v6}, func(i int) bool { return i < 0 })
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
	for rows := t.reader(t.body); ; {
		cells, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return hosts, nil
		} else if err != nil {
			return nil, err
		}
		line, _ := rows.FieldPos(0)
		line += t.headerAt
		cell := func(i int) string {
			if i < 0 || i >= len(cells) || cells[i] == `\N` || cells[i] == "NULL" {
				return ""
			}
			return strings.TrimSpace(cells[i])
		}
		if err := t.checkRow(cells, addresses[0]); err != nil {
			return nil, atLine(line, err)
		}
		if t.isFiller(cells, cell(addresses[0])) {
			continue
		}
		given := slices.DeleteFunc(slices.Clone(addresses), func(i int) bool { return cell(i) == "" })
		if len(given) == 0 {
			given = addresses[:1] // to report it as missing
		}
		for _, address := range given {
			h, err := record{cell(name), cell(address), cell(port), cell(user), cell(jump), cell(skip)}.host(line)
			if err != nil {
				return nil, err
			}
			hosts = append(hosts, h)
		}
	}
}

// checkRow refuses the two slips that would lose data without a word: a quote
// left open, which swallows the hosts below it, and a list of steps or jump
// hosts that spills over the last column.
func (t table) checkRow(cells []string, address int) error {
	for i, cell := range cells {
		lines := strings.Split(cell, "\n")
		for _, swallowed := range lines[1:] {
			row := strings.Split(swallowed, string(t.separator))
			if len(row) > max(address, 1) && isAddress(strings.Trim(row[address], `" `)) {
				return errors.New("a quote is not closed")
			}
		}
		last := len(t.headings) - 1
		if i > last && strings.TrimSpace(cell) != "" && (last == t.column(skipHeadings) || last == t.column(jumpHeadings)) {
			return fmt.Errorf("%.80q stands beyond the last column; put quotes round a value that contains %q", cell, t.separator)
		}
	}
	return nil
}

// isFiller reports whether a row lists no host: it is empty, a comment, a rule,
// the header again, or psql's count of rows.
func (t table) isFiller(cells []string, address string) bool {
	first, bare := strings.TrimSpace(cells[0]), headings(cells)
	switch {
	case strings.HasPrefix(first, "#"):
		// A first column that we do not read may hold values such as "#12".
		return !isAddress(address) || t.column(nameHeadings) == 0
	case len(cells) == 1 && strings.HasPrefix(first, "("):
		return strings.HasSuffix(first, " rows)") || strings.HasSuffix(first, " row)")
	}
	return strings.Join(bare, "") == "" || slices.Equal(bare, t.headings)
}
