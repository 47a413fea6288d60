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
package device
