// Package symlink resolves paths where the kernel must not be asked to, as on an origin that may hang.
package symlink

import (
	"path"
	"strings"
	"syscall"
)

// maxLinks is how many symbolic links one path may go through, as in the kernel.
const maxLinks = 40

// Read gives the target of the link at a path, or "" if that is no link. rest is what follows the
// link in the path that is being resolved.
type Read func(path, rest string) (target string, err error)

// Resolve follows name from dir, which has no symbolic links. An absolute target starts again at
// root. It takes one name at a time, because ".." after a link means the parent of that link's target.
func Resolve(root, dir, name string, read Read) (string, error) {
	for links := 0; name != ""; {
		first, rest, _ := strings.Cut(name, "/")
		next := path.Join(dir, first)
		name = rest
		if next == dir {
			continue
		}
		target, err := read(next, rest)
		switch {
		case err != nil:
			return "", err
		case target == "":
			dir = next
			continue
		case links == maxLinks:
			return "", syscall.ELOOP
		case path.IsAbs(target):
			dir = root
		}
		links++
		name = target + "/" + rest
	}
	return dir, nil
}
