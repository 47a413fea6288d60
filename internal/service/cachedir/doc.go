// Package cachedir decides where a cache directory may be, makes it, and looks after the
// directories that mounts have in it.
//
//	format        the layout's version
//	index, data/  the cache itself; see package cache/internal/store
//	trees/        staged trees; see package treedir
//	origins       the origins that the cache has been used for
//	rates         how fast their file systems were read
//	stagefs.log   the default log
//	mounts/ID/    one for each live mount: notes of pending saves, and any scratch
//
// A keeper and its server share a flock on the mount's directory. A directory that can be locked
// therefore belongs to a mount whose processes were killed, and [Sweep] clears up after it.
package cachedir
