package main

func init() { suites["options"] = options }

// options times the library with what leaves its fast path, on two workers.
func options(b *bench) ([]row, error) {
	program, err := b.build("scripts/benchmarks/pool")
	var rows []row
	for _, r := range [][2]string{
		{"ordered", "tiny jobs through `InOrder`"},
		{"attempts", "with `Attempts`, `Priority` and `FailFast` set, and no failure"},
		{"retried", "each fails once and is retried"},
		{"context", "each looks at its context"},
		{"output", "each writes a line to its `Stdout`"},
		{"chain", "through a chain of three steps"},
		{"shared", "with `PerWorker` 1,000"},
		{"limited", "with `Concurrency` 1"},
		{"rate", "with `Rate` 5,000"},
		{"apart", "100,000 futures, each with its own deadline and priority"},
		{"cancelled", "100,000 waiting futures cancelled in scattered order"},
		{"10k", "10 KiB in and out"},
		{"100k", "100 KiB in and out"},
	} {
		rows = append(rows, row{work: r[1], unit: "/s", ours: printed(program, r[0])})
	}
	return rows, err
}
