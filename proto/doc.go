// Package proto holds the generated code of bossworker's two gRPC services:
// the one between a client and the boss, and the one between the boss and a
// worker. The .proto files beside it are the reference; scripts/generate
// rewrites the Go files from them.
package proto
