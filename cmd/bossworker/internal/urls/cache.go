package urls

// cacheSize bounds the memory of the responses that are kept for equal requests.
const cacheSize = 64 << 20

// outcome is how a request ended.
type outcome struct {
	response response
	err      error
}

// cache keeps the outcomes that were used last. When the recent half is full, it
// becomes the older half, and what was still there is forgotten. The zero value is ready.
type cache struct {
	recent, older map[request]*outcome
	recentSize    int
}

func (c *cache) get(r request) (*outcome, bool) {
	if o, found := c.recent[r]; found {
		return o, true
	}
	o, found := c.older[r]
	if found {
		c.put(r, o)
	}
	return o, found
}

func (c *cache) put(r request, o *outcome) {
	if c.recent == nil || c.recentSize >= cacheSize/2 {
		c.recent, c.older, c.recentSize = map[request]*outcome{}, c.recent, 0
	}
	c.recent[r] = o
	c.recentSize += sizeOf(r, o)
}

// sizeOf estimates an entry's memory.
func sizeOf(r request, o *outcome) int {
	const entryOverhead, errorOverhead = 180, 250
	size := entryOverhead + len(r.URL) + len(r.Cookie) + len(o.response.Location)
	for _, header := range o.response.SetCookies {
		size += len(header) + 16
	}
	if o.err != nil {
		size += errorOverhead + len(o.err.Error())
	}
	return size
}
