// Package origin makes a mount's calls on network storage.
//
// A hard mount can block a thread for ever, so each call runs on a goroutine of
// its own, of which there is a bounded number, while the caller waits in a way
// that it can give up. A call that finds the origin unreachable is repeated.
// Paths are relative to the origin's root, which is ".", and no symbolic link
// is ever followed.
//
// # Repeats
//
// A change may have taken effect although its reply was lost or its server died, so each is safe to repeat.
//
//   - An exclusive creation takes EEXIST for success only if it may have made the name; see [Creation].
//   - An unlink, rmdir or rename notes which file it is about in a [Memo], and a repeat leaves any
//     other file of that name alone. A repeated rename also looks whether the inode has arrived.
//   - An append first sets its descriptor's offset to zero. The keeper's duplicate shares that offset,
//     so a moved offset proves that the append landed.
//
// A killed thread finishes its call when a hung origin is back. So the mount journals the threads that
// are making changes (see [Origin.WatchChanges]), and the next server's changes wait for them. A
// repeated change waits without a limit, since it may be the very same change.
//
// # Outages
//
// A call that stays silent for a second starts a probe of the root. If that stays silent too, or says that
// the server is away, the origin is down until a probe succeeds. If the root answers while one file's call
// fails in that way or stays silent, a part of the origin is down, such as one Lustre target. Only such files
// are served stale.
package origin
