package inventory

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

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
	ipv4Headings  = "ipv4 ipv4address ip4 primaryipv4 primaryip4"
	ipv6Headings  = "ipv6 ipv6address ip6 primaryipv6 primaryip6"
	portHeadings  = "sshport ansibleport port"
	userHeadings  = "sshuser sshusername ansibleuser user username login"
	jumpHeadings  = "jump jumphost proxyjump sshjump jumpserver bastion bastionhost auditjump"
	groupHeadings = "groups group hostgroup hostgroups"
	skipHeadings  = "skip skipsteps skipstep stepstoskip auditskip"
)

// headings are the cells of a header, without case or punctuation.
type headings []string

func headingsOf(cells []string) headings {
	bare := make(headings, len(cells))
	for i, cell := range cells {
		bare[i] = input.BareHeading(cell)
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

func (h headings) hasNameAndAddress() bool {
	return h.column(nameHeadings) >= 0 && len(h.addressColumns()) > 0
}

// hasNameOrAddress is false of a single column, which is read as a list.
func (h headings) hasNameOrAddress() bool {
	return input.Filled(h) > 1 && (h.column(nameHeadings) >= 0 || len(h.addressColumns()) > 0)
}

// table is delimited text that has been read up to its header.
type table struct {
	headings headings
	headerAt int
	rows     *input.Table
	// The index of each column, or -1.
	name, port, user, jump, skip, groups int
	addresses                            []int
}

// findTable looks for a row that isHeader accepts. The search ends at the first
// row with an address, so that no host passes for a title.
func findTable(text, source string, isHeader func(headings) bool) (table, bool) {
	lines, pastHost := input.NewLines(strings.NewReader(text), source), false
	rows, err := input.NewTable(lines, func(cells []string) bool {
		pastHost = pastHost || slices.ContainsFunc(splitLoosely(strings.Join(cells, " ")), isAddress)
		return !pastHost && isHeader(headingsOf(cells))
	})
	if err != nil {
		return table{}, false
	}
	h := headingsOf(rows.Header)
	return table{
		headings: h, headerAt: lines.Number(), rows: rows,
		name: h.column(nameHeadings), addresses: h.addressColumns(), port: h.column(portHeadings), user: h.column(userHeadings),
		jump: h.column(jumpHeadings), skip: h.column(skipHeadings), groups: h.column(groupHeadings),
	}, true
}

func (t table) hosts() ([]Host, error) {
	for _, i := range append([]int{t.name, t.port, t.user, t.jump, t.skip}, t.addresses...) {
		if i >= 0 && slices.Contains(t.headings[i+1:], t.headings[i]) {
			return nil, atLine(t.headerAt, fmt.Errorf("two columns are headed %q", t.headings[i]))
		}
	}
	var hosts []Host
	for len(hosts) <= maxHosts {
		cells, err := t.rows.Next()
		if errors.Is(err, io.EOF) {
			return hosts, nil
		}
		if tooWide, ok := errors.AsType[*input.RowError](err); ok {
			flaw := fmt.Errorf("the row has %d cells, but the header has %d", len(tooWide.Cells), len(t.headings))
			hosts = append(hosts, flawedHost(cell(tooWide.Cells, t.name), lineName(tooWide.Line), flaw))
			continue
		}
		if err == nil && !t.isFiller(cells) {
			hosts, err = t.appendRow(hosts, cells)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, atLine(t.rows.Line(), errTooMany)
}

// appendRow adds a host for each of the row's addresses, or one without an address.
func (t table) appendRow(hosts []Host, cells []string) ([]Host, error) {
	if err := t.checkNoAddressIsMissed(cells); err != nil {
		return nil, err
	}
	var addresses []string
	for _, column := range t.addresses {
		if address := cell(cells, column); address != "" {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		addresses = []string{""}
	}
	for _, address := range addresses {
		e := entry{
			origin: lineName(t.rows.Line()), name: cell(cells, t.name), address: address, port: cell(cells, t.port),
			user: cell(cells, t.user), jump: cell(cells, t.jump), skip: cell(cells, t.skip), groups: cell(cells, t.groups),
		}
		if t.name < 0 {
			e.name = address
		}
		var err error
		hosts, err = e.appendTo(hosts)
		if err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// checkNoAddressIsMissed refuses a table whose addresses stand under a heading
// that we do not know. Its hosts would pass without their addresses being checked.
func (t table) checkNoAddressIsMissed(cells []string) error {
	if len(t.addresses) > 0 {
		return nil
	}
	for i := range cells {
		if i != t.name && i != t.jump && isAddress(cell(cells, i)) {
			return atLine(t.headerAt, fmt.Errorf(`the column %.80q holds addresses; head it "address" if they are the hosts' own, `+
				`or else add an empty column with that heading`, t.rows.Header[i]))
		}
	}
	return nil
}

// cell is empty for a column that the table or the row lacks, and for a database's null.
func cell(cells []string, i int) string {
	if i < 0 || i >= len(cells) || cells[i] == `\N` || cells[i] == "NULL" {
		return ""
	}
	return strings.TrimSpace(cells[i])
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
