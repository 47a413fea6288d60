package prefetch

import (
	"path"
	"strings"

	"stagefs/internal/origin"
	"stagefs/internal/sys/symlink"
)

// escape is a symbolic link's target outside the mount. A plan reports it, but does not fail for
// it: environments are full of links to the node's own files.
type escape struct{ target string }

func (e escape) Error() string { return "a symbolic link to " + e.target + ", outside the mount" }

// resolve gives the path without symbolic links that a link leads to.
func (e *executor) resolve(c origin.Caller, link string) (string, error) {
	dir, name := split(link)
	return symlink.Resolve(".", dir, name, func(at, rest string) (string, error) {
		target, err := e.linkAt(c, at)
		if err != nil || !path.IsAbs(target) {
			return target, err
		}
		inside, ok := e.relative(target)
		if !ok {
			return "", escape{path.Join(target, rest)}
		}
		return "/" + inside, nil
	})
}

// linkAt reads the symbolic link at a path, if there is one. Above the mount's root nothing can be
// looked at, so that is given as a link to the absolute path.
func (e *executor) linkAt(c origin.Caller, at string) (target string, err error) {
	if at == ".." {
		return path.Dir(e.root), nil
	}
	_, target, err = e.tree.Stat(c, at)
	return target, err
}

func (e *executor) relative(absolute string) (string, bool) {
	root := strings.TrimSuffix(e.root, "/")
	rest, ok := strings.CutPrefix(absolute, root)
	return rest, ok && (rest == "" || rest[0] == '/')
}
