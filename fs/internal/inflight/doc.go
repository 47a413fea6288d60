// Package inflight keeps track of requests that may come a second time: changes that a later server
// has to repeat, and opens that the kernel repeats after ESTALE.
package inflight
