// Package supervisor is the processes that stand between `stagefs run` and its command.
//
//	run ─┬─ supervisor ── command ── ...
//	     └─ witness
//
// The supervisor makes the job's mounts, inside new namespaces if asked, and passes their
// devices to run, which stays outside and keeps them. It is the parent of last resort of all
// that the command starts. It leaves the command in run's process group, so the terminal and
// job control work as they would without us, and then leaves that group itself, so that it
// can clean up even after a SIGKILL to the whole group.
//
// Only the supervisor and the command enter the mount namespace. The server stays outside, where each
// origin is still at its own path. With each device comes a clone for notifications, because before
// Linux 6.2 only the user namespace that opened the device can make one. While a job starts, a second
// supervisor may make mounts outside the namespaces ([StartMounter]).
//
// The tasks of a step each have these processes too. Their supervisors are guests: they start in the
// namespaces of one that belongs to the step's host (see package step), and mount nothing.
//
// The witness stays in the group and does nothing but receive signals. A signal that reached
// it as well as run was sent to the whole job, so the command has it and needs no second one.
//
// [Start] is run's side of a supervisor, and [Main] is the other.
package supervisor
