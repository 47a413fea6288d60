// Package vm tests stagefs on Linux 5.10, 6.1 and 6.12, with each kernel's own NFS server as the origin.
// The tests need the guest that the script "run" boots (see "init"), so they are behind the build tag "vm".
// Use `make test-vm`.
package vm
