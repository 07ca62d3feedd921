// Package client runs jobs in worker processes that may hang, crash or leak, and
// gives exactly one answer for each.
//
// A task is a kind of work, a job is one input to it, and an attempt is one try.
// Declare tasks with [Define], call [Main] first in main, and [Start] a pool. The
// boss and the workers are this same binary, started again in another role.
//
// # Submitting jobs
//
//	one job, waited for later       [Task.Submit]
//	a slice in, a slice out         [Task.Map]
//	lazy input, results in order    [Task.InOrder]
//	lazy input, results when ready  [Task.AsCompleted]
//	adding and reading by turns     [Task.Group]
//	one step's output to the next   [Then]
//	in this process, for a test     [Task.Call]
//
// The context that submits a job owns it: when that ends, so does the job. [Task.With]
// sets timeouts, retries and limits. [Task.KeyBy] gives jobs keys, for limits on each
// host or tenant, and [Task.NeedsBy] says what they need of the machine.
//
// # Values and errors
//
// Workers inherit no memory from the application. Inputs and outputs cross as msgpack,
// up to 256 MiB each, and either arrive equal or fail their job. A [Blob] is never
// copied, and [RegisterCodec] covers types that cannot travel by their fields. A job
// that was not ok has a [*JobError]; [RegisterErrors] and [RegisterErrorType] let
// [errors.Is] and [errors.As] find the handler's own errors in it.
//
// # In a service
//
// [DefineLocal] declares what each worker opens once and closes at its end. [Config]
// says when workers are replaced, and [Pool.Reload] replaces them all without failing a
// job. [Use] carries a trace from the submitter to the handler, and what a handler logs
// with slog reaches the application's logger. A library calls [PrivateMain] instead of Main.
//
// # On a daemon
//
// A daemon is a pool with a durable queue, which other programs can use. [Serve] runs
// one, and [Dial] returns a [Pool] on it, where all of the above works. There,
// [Task.Enqueue] also stores jobs that outlive their submitter, and [Remote] names a
// task that another program handles.
package client
