// Package job is `stagefs run`: one command, with its origins cached and its scratch reserved.
//
// The calling process is the keeper of the job's mounts, and stays outside every namespace.
// A supervisor (see that package) makes the mounts and runs the command. [Run] settles for
// the best of three forms that the node allows:
//
//  1. In place: each origin is mounted over itself, in a private namespace.
//  2. Under a root directory, $STAGEFS_ROOT (see package layout), with no namespace.
//  3. Uncached.
//
// Only bad input, and scratch that cannot be had, keep the command from starting.
package job
