// Package step brings together the tasks that srun or mpiexec has started on one node.
//
// Their mounts belong to a host, a process that no task owns. Each task can thus exit at once with its own
// status, which MPI launchers rely on, and the mounts last until the last has left.
//
//	stagefs step (the host) ─┬─ supervisor, which holds the namespaces
//	                         ├─ server
//	                         └─ daemon, if the cache had none
//	run, for each task ─┬─ supervisor, in those namespaces ── command
//	                    └─ witness
//
// A step has one host for each set of origins and settings. All of them use one user namespace, because
// the kernel lets a process read another's memory only within that, and MPI counts on it.
//
// A host listens at "@stagefs/step/STEP/SETTINGS/RANDOM". Anyone may bind or dial such a name, so both ends
// talk only to their own user, and no name is worth taking from them. [Step.Meet] elects the task that
// starts a host. What hosts and tasks then say to each other is in package job.
package step
