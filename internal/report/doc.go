// Package report words what daemons say: their status, for people or for Prometheus, and the
// summary at the end of a job.
package report
