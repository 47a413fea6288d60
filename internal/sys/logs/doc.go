// Package logs writes stagefs's log: structured lines, rate-limited for each message, in two files
// of bounded size.
//
// The log usually lies on the cache disk, and is needed most when that disk is failing. So callers
// only add to a bounded backlog in memory, which one goroutine writes out when the disk allows.
package logs
