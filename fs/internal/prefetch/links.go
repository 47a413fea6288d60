package prefetch

import (
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// maxLinks is how many symbolic links one path may go through, as in the kernel.
const maxLinks = 40

// escape is a symbolic link's target outside the mount. A plan reports it, but does not fail for
// it: environments are full of links to the node's own files.
type escape struct{ target string }

func (e escape) Error() string { return "a symbolic link to " + e.target + ", outside the mount" }

// resolve gives the path without symbolic links that a link leads to. It takes one name at a
// time, because ".." after a link means the parent of that link's target.
func (e *executor) resolve(c origin.Caller, link string) (string, error) {
	done, name := split(link)
	rest := []string{name}
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		target, isLink, err := e.linkAt(c, next)
		if err != nil {
			return "", err
		}
		if !isLink {
			done = next
			continue
		}
		links++
		if links > maxLinks {
			return "", syscall.ELOOP
		}
		if path.IsAbs(target) {
			inside, ok := e.relative(target)
			if !ok {
				return "", escape{path.Join(target, path.Join(rest...))}
			}
			done, target = ".", inside
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// linkAt reads the symbolic link at a path, if there is one. Above the mount's root nothing can be
// looked at, so that is given as a link to the absolute path.
func (e *executor) linkAt(c origin.Caller, at string) (target string, isLink bool, err error) {
	if at == ".." {
		return path.Dir(e.root), true, nil
	}
	attr, target, err := e.tree.Stat(c, at)
	return target, attr.Kind() == unix.S_IFLNK, err
}

func (e *executor) relative(absolute string) (string, bool) {
	root := strings.TrimSuffix(e.root, "/")
	rest, ok := strings.CutPrefix(absolute, root)
	return rest, ok && (rest == "" || rest[0] == '/')
}
