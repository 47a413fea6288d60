// Package origin is the only code that touches network storage.
//
// A hard mount can block a thread for ever, so each call runs on a goroutine of
// its own, of which there is a bounded number, while the caller waits in a way
// that it can give up. A call that finds the origin unreachable is repeated.
// Paths are relative to the origin's root, which is ".", and no symbolic link
// is ever followed.
package origin
