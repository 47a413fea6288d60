// Package nextjob tests what a job costs the origin when every job has a new mount: the first on a
// node, the next, one with a trace, and one with a static origin. The tests count calls and bytes.
// Times are left to the benchmarks.
package nextjob
