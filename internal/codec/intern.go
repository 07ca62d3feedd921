package codec

// recentStrings saves allocating the short strings that come again and again, such as
// the keys of maps. Each has one place in the table, where it replaces whatever was there.
type recentStrings struct {
	asked int
	table *[256]string // made once the decoder has proved long-lived
}

func (r *recentStrings) intern(text []byte) string {
	const longest = 16
	if len(text) == 0 || len(text) > longest {
		return string(text)
	}
	if r.table == nil {
		r.asked++
		if r.asked < len(r.table) {
			return string(text)
		}
		r.table = new([256]string)
	}
	var hash byte
	for _, c := range text {
		hash = hash*31 + c
	}
	if r.table[hash] != string(text) {
		r.table[hash] = string(text)
	}
	return r.table[hash]
}
