// Package vm tests stagefs on a kernel without FUSE passthrough or resending, with that kernel's
// own NFS server as the origin. The tests need the guest that the script "run" boots (see "init"),
// so they are behind the build tag "vm". Use `make test-vm`.
package vm
