// Package device carries requests from /dev/fuse to a file system, in a way that another
// process can take over at any moment.
//
// Each worker reads its requests straight into a slot of shared memory, which the keeper also
// holds, and clears the slot once it has answered. So whenever a server dies, the slots hold
// exactly the requests that the kernel is still waiting for, and the next server answers them
// on the same descriptor. That needs nothing from the kernel, however old.
//
// go-fuse's ProtocolServer parses and dispatches. Its Server is not used, because that reads
// into private memory and cannot be stopped without unmounting.
//
// # Repeats
//
// A request that may have been carried out already has to be safe to repeat. A finished reply is in
// its slot, and is only sent again. The file system learns of other repeats from [Device.Repeated], and
// can leave itself a [Memo].
//
// The kernel fails a request with EIO if copying it takes a page fault while the server is being killed.
// So requests arrive only in four slots that are locked in memory, and a slow request moves out when its
// slot is needed. That takes 2.25 MiB of `ulimit -l`. Where it is refused, memory pressure can unmap those
// pages, and a kill at that instant fails one call.
//
// A handler's panic ends the process, since it leaves state half changed. The next server answers
// that request with EIO, and does not try it again.
//
// # Invalidation
//
// An [Kernel] makes the kernel drop names, attributes and pages. The kernel may wait for that in
// a way that no signal ends, so it is asked for by threads that keep the connection open neither for a
// dead server (notifier.go) nor, as far as possible, for a dead job (reopen.go).
package device
