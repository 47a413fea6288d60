package control

// NoticeKind says what a [Notice] is about.
type NoticeKind uint8

const (
	// FileChanged follows a change to the data or attributes of the file at Path.
	FileChanged NoticeKind = iota + 1
	// NameChanged follows a call that made, removed or replaced the name Path.
	NameChanged
	// Renamed follows a rename from Path to NewPath, so that open files can move with it.
	Renamed
	// AboutToRemove comes before Path is removed or replaced, so that its readers can keep the file.
	AboutToRemove
	// LockWanted asks that closes which have returned take effect, since they may free a lock on Path.
	LockWanted
	// NoticesLost says that anything at or below Path may have changed.
	NoticesLost
)

// Notice is what one mount tells the other mounts of its cache. Paths are absolute, on the origin.
type Notice struct {
	Kind          NoticeKind
	Path, NewPath string
	Dev           uint32 // with Ino, identifies a changed file that is known by another name
	Ino           uint64
}
