// Package proto holds the generated code of bossworker's gRPC services (a client's
// session with the boss, a daemon's queue, and the boss's stream to a worker) and of
// the records that the queues store. The .proto files below it are the reference;
// scripts/generate rewrites the Go files from them.
package proto
