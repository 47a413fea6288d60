package neighbours

import "stagefs/internal/service/control"

// Relay reaches the other mounts of the same cache.
type Relay interface {
	// Shows reports whether any of them shows an absolute path. It does not wait.
	Shows(path string) bool
	// Broadcast has them apply a notice, and waits a bounded time for that.
	Broadcast(notice control.Notice)
	// Look says that this mount has come to know the file with an inode number. It does not wait, and
	// returns nil unless the others have stopped telling of that file. They tell again once wait returns.
	Look(inode uint64) (wait func())
}
