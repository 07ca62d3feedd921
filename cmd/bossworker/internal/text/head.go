package text

// Head is a writer that keeps the first Limit bytes, and takes the rest without complaint.
type Head struct {
	Limit int
	// Cut is set once more than Limit has been written.
	Cut  bool
	kept []byte
}

func (h *Head) Write(p []byte) (int, error) {
	room := min(len(p), h.Limit-len(h.kept))
	h.kept = append(h.kept, p[:room]...)
	h.Cut = h.Cut || room < len(p)
	return len(p), nil
}

func (h *Head) String() string { return string(h.kept) }
