// Package faults tests that a job outlives its origin's outages, damage to the cache, and the
// death of a server or the daemon. Package soak throws the same faults at random.
package faults
