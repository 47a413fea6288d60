// Package siblings is what a cache knows of the other caches on its disk, and how root reaches those of users.
//
// Each cache has a mode of 0700, and so can neither count nor free what another holds. Its daemon therefore
// puts a label with its size on the directory, which everyone can read. Only root can make a sibling shrink.
//
// Root never opens a file in a user's cache. It starts a process that becomes the cache's owner, and
// gives that process a deadline. A label or an answer may be a lie, so root believes only the disk's
// own figure of what has been freed.
package siblings
