// Package soak runs checked readers and writers on two mounts under a seeded series of faults.
// `make soak` makes 20 kills of servers, daemons and whole jobs for each kind of user, and KILLS=4 a
// short series. Even that keeps every core busy for a minute, so it is behind the build tag "soak".
// `make soak-vm KILLS=200` runs a long series in a QEMU guest.
// A seed fixes the faults and the jobs' choices, but not how they interleave.
package soak
