// Package largevalues tests values and blobs that travel through shared memory, with
// real pools and daemons.
package largevalues
