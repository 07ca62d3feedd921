// Package client runs jobs in worker processes that may hang, crash or leak, and
// gives exactly one answer for each.
//
// A task is a kind of work, a job is one input to it, and an attempt is one try.
// Declare tasks with [Define], call [Main] first in main, and [Start] a pool. The
// boss and the workers are this same binary, started again in another role.
//
//	one job, waited for later       [Task.Submit]
//	a slice in, a slice out         [Task.Map]
//	lazy input, results in order    [Task.InOrder]
//	lazy input, results when ready  [Task.AsCompleted]
//	adding and reading by turns     [Task.Group]
//	one step's output to the next   [Then]
//
// [Dial] gives the same [Pool] on a daemon, where [Task.Enqueue] stores jobs that
// outlive their submitter. [Serve] runs such a daemon.
//
// The context that submits a job owns it: when that ends, so does the job.
//
// Workers inherit no memory from the application. Inputs and outputs cross as
// msgpack, up to 256 MiB each, and [Config].Setup reaches [OnWorkerStart].
package client
