package resident

// Activity is one look at what a program is doing. Two equal ones mean that none
// of its waiting threads ran in between.
type Activity struct {
	// ReadsInput is true if a thread waits for more of the requests.
	ReadsInput bool
	// Blocked is true if, besides, every other thread waits for a pipe or a child.
	// Only more input can then make the program go on.
	Blocked bool

	switches string // each waiting thread's count of context switches
}
