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
// While a job starts, a second supervisor may make mounts outside the namespaces ([StartMounter]).
//
// The witness stays in the group and does nothing but receive signals. A signal that reached
// it as well as run was sent to the whole job, so the command has it and needs no second one.
//
// [Start] and [StartWitness] are run's side; [Main] and [WitnessMain] are the other.
package supervisor
