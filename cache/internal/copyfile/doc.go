// Package copyfile reads, checks and writes cache files for a client of the ledger. It opens only a
// directory that its own user owns, and that has the device and inode of the ledger's.
//
// # Checks
//
// A whole chunk is read and compared with its CRC-32C before any of it is first served. That is
// remembered for as long as the file keeps its ctime and the daemon lives. A bit that flips on the
// disk after the check is found by the next mount.
//
// The bytes are copied first and the ctime is looked at afterwards, so another program's write is
// noticed even if it puts the mtime back. Replies are not spliced, because the bytes could then change
// after that look. The client's own write would hide another one that overlaps it, so chunks are
// checked again after it.
//
// Passthrough reads are not checked, because the kernel reads the file directly. So it gets only a
// copy that is sound: one client has written or checked every chunk in the life of the present
// daemon, and the file's ctime has not moved since.
//
// # Waiting
//
// A call that may wait for the disk runs on a goroutine of its own, with a deadline, and never on the
// caller's buffer. Reads and writes have a gate each, since a frozen disk stops only writes. Pages
// that are in memory are read directly, with RWF_NOWAIT.
package copyfile
