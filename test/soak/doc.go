// Package soak runs checked readers and writers on two mounts under a seeded series of faults.
// `go test` runs a short series, and `make soak` one with 200 daemon kills for each kind of user.
// A seed fixes the faults and the jobs' choices, but not how they interleave.
package soak
