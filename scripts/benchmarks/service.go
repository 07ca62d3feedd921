package main

func init() { suites["service"] = service }

// service times what a long-running application adds to a pool of two workers: jobs
// with attributes or a trace, and workers that are replaced under load.
func service(b *bench) ([]row, error) {
	program, err := b.build("scripts/benchmarks/service")
	half := func(work string, with measure, without string) row {
		return row{work: work, unit: "/s", ours: with, peers: []peer{{name: "without", measure: printed(program, without)}}, must: 0.5}
	}
	carrier := func(work, name string) row { return half(work, printed("env", "BENCH_CARRIER=1", program, name), name) }
	wait := func(work, name string) row {
		return row{work: work, unit: "ms", lowerIsBetter: true, ours: printed(program, name), bound: 50, rounds: 3}
	}
	return []row{
		half("attributes: tiny jobs through `Map`, each with one of 100,000 keys", printed(program, "map-keys"), "map"),
		half("attributes: tiny jobs through `Map`, each with a key and needs", printed(program, "map-attributes"), "map"),
		half("attributes: tiny jobs through `AsCompleted`, each with a key and needs", printed(program, "lazy-attributes"), "lazy"),
		carrier("a carrier: tiny jobs through `Map`", "map"),
		carrier("a carrier: tiny jobs through `Submit`, 100 × 100 futures", "submit"),
		carrier("a carrier: 100 callers, each job with a deadline of its own", "requests"),
		wait("longest wait with a 1 s start, under `MaxJobsPerWorker`", "wait-jobs"),
		wait("longest wait with a 1 s start, under `RecycleAbove`", "wait-memory"),
		wait("longest wait with a 1 s start, under `Reload`", "wait-reload"),
		{work: "1,000 jobs that each leak 10 MiB, under `RecycleAbove`", unit: "failed", lowerIsBetter: true, ours: printed(program, "leak"), rounds: 1},
	}, err
}
