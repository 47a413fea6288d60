// Package report formats the status of caches and mounts, for people or for Prometheus, and the
// summary at the end of a job.
package report
