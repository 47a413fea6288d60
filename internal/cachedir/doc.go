// Package cachedir decides where a cache directory may be, makes it, and looks after the
// folders that mounts have in it.
//
//	format        the layout's version
//	index, data/  the cache itself, which only the daemon touches
//	stagefs.log   the default log
//	mounts/ID/    one for each live mount: notes of pending saves, and any scratch
//
// A keeper and its daemon share a flock on the mount's folder. A folder that can be locked
// therefore belongs to a mount whose processes were killed, and [Sweep] clears up after it.
package cachedir
