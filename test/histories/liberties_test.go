package histories

import "time"

// A liberty is one way in which a mount may differ from the bare origin. There are no others, but see
// [world.isSecondWay] for calls that are not tried.
type liberty string

const (
	// Opening a checkpoint name with O_TRUNC may start a save, unless that node has a lock on the file or
	// has it open for writing. The saving node sees the new file, and the other the old one or none.
	// The save must be published by its last close, by a lock on it, by its rename, by an open for writing
	// without O_TRUNC on its node, and by fsync if there is no old file.
	//
	// Publishing replaces the old file as a rename would. The saver cannot see the other node's descriptors
	// of the old file, so those stay with it: they read the old version, and what they write or lock from
	// then on is on a file without a name. What they wrote before then is not dropped unless a call fails.
	hideSave liberty = "a save is hidden"

	// A reader on the saver's own node may stay with the old file too.
	stayOnOldFile liberty = "a reader stays with the old file"

	// A save may be published sooner, since the bare origin shows it at once: at any call on its node, or
	// when the other node opens a file for writing.
	publishEarly liberty = "a save is published early"

	// Publishing may copy into the old file. That then holds the whole save, or what the bare origin would.
	publishInPlace liberty = "a save is copied into the old file"

	// If the other node has written to that file meanwhile, the copy may cover those of its blocks that the
	// save has written too, as on NFS. That is not so once the save has been synced.
	writeOverOthers liberty = "a save is written over the other node's blocks"

	// Openers that all truncate one name may write to one hidden file. The first that has written publishes it
	// when it closes. If two nodes each have a file of their own, the last to close wins, unless it has holes
	// where the other has written.
	shareSave liberty = "openers share a save"

	// A save that is published may remove what an abandoned one of that name has left.
	removePartial liberty = "a good save removes a partial file"

	// Killing a process that opened or wrote a save may abandon the save, and so may killing the last holder
	// of one that has no bytes. Writes to an abandoned save fail.
	abandonKilledSave liberty = "a killed save is abandoned"

	// The call that publishes a save may fail and abandon it, if the other node has meanwhile written to
	// that name or renamed its directory. If that was another's call, the save's own writers get the error
	// instead. After an exit there is nobody to tell but the job's summary.
	failDisturbedSave liberty = "a disturbed save fails"

	// Any call on a save's descriptor may fail once the other node has published that save.
	failPublishedSave liberty = "a save that the other node published fails"

	// An abandoned save stays as .NAME.partial. It may be deleted if it has no bytes, if the other node goes on
	// with it, or if it has an old file and was never synced.
	deleteAbandonedSave liberty = "an abandoned save is deleted"

	// An abandoned save may keep its temporary name if the other node has renamed its directory.
	// A later writer may publish it, as the bare origin would have, but not over a newer file.
	leaveTemporary liberty = "an abandoned save keeps its temporary name"

	// Any call on a descriptor of an abandoned save may fail.
	failOnAbandonedSave liberty = "a call on an abandoned save fails"

	// A read-only descriptor may give a version that had rested when the other node changed it, or ESTALE.
	// That ends when the descriptor gives newer bytes, takes a lock, or is read from its start after a moment.
	readRestedVersion liberty = "an open file gives its rested version"
	failRestedVersion liberty = "an open file has lost its rested version"

	// As on NFS, a read-only descriptor may give ESTALE once the other node has taken its path away.
	failMovedFile liberty = "a file that was moved elsewhere is stale"

	// A writer's fsync and close may fail once the other node has removed or replaced its file.
	failReplacedWriter liberty = "a writer hears that its file has no name"

	// A process may get ESTALE for relative paths once the other node has renamed its working directory.
	failMovedDirectory liberty = "a directory that was moved elsewhere is stale"

	// A lock may outlast its last close for a moment. The runner repeats a call that only this can explain.
	// If the other node has renamed an open file or changed its rested version, a process's descriptors from
	// before and after may count as two owners of its record locks. A lock may then be refused until both are
	// closed, but none is wrongly granted.
	refuseFreeLock liberty = "a lock lingers"
)

const (
	// A file has rested after two seconds. Timestamps may lag the clock by a tick, so the oracle says less.
	restAge   = 1900 * time.Millisecond
	restPause = 2200 * time.Millisecond
	moment    = time.Second
)
