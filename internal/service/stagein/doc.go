// Package stagein puts a whole copy of a directory or an archive, called a tree, on the cache's disk.
// Package treedir has the format, and the ledger grants the room.
//
// [Stage] surveys the source and the tree's last generation at the same time. If both are as that
// generation's manifest says, it is done, and has needed no daemon. Otherwise it makes the next generation:
//
//  1. It takes the next number. Of several jobs only one gets it, and the others wait for that one.
//  2. For a directory, it links the files that have not changed, and copies the rest. An archive is unpacked.
//  3. It adapts the tree to its [Form], and surveys it for the manifest.
//  4. While the job starts, it syncs the disk and then writes the manifest.
//
// Every call on the source goes through package origin, so an outage is waited out as in a mount.
package stagein
