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
// The directory of --stage-out has three forms of its own (see outputs.go).
//
// Where a job step has several tasks on the node, the mounts, the outputs and the namespaces belong to a
// host instead (see package step), which makes its stage in the same way. Each task then joins that, and asks
// the host for a scratch of its own.
// A task that cannot join makes all of its stage itself.
//
// Only bad input, and scratch that cannot be had, keep the command from starting.
package job
