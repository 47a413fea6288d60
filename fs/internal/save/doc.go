// Package save owns a mount's all-or-nothing writes, their temporary files, and the backups of what
// they replace.
//
// A save starts when a file with an --atomic name is opened with O_TRUNC. Its bytes go to a
// temporary file, which is either published by a rename or discarded. FUSE sends FLUSH at every close
// and RELEASE some time after the last, but only FLUSH can return an error. So a save follows which
// processes write it, and reads /proc to see whether one that closes it still has the file or is dying.
// A [Save] gives verdicts on those events and makes no system call; the [Table] carries them out.
//
// Publishing syncs the temporary file, links the old file to its backup name under `run`, and renames.
// A discarded save whose bytes are the only copy is renamed to .NAME.partial.
//
// Only a plain save stays hidden until its close. A name has one temporary file for all nodes, so
// writers that each truncate it share an inode, as on the origin. An open without O_TRUNC publishes
// the save. A lock must be on the file that other nodes lock, so the save is then copied into the old
// file and its handles move there, as they do if the origin refuses the rename.
//
// A method whose name ends in Locked runs inside a step of the mount's lock. All others run outside.
package save
