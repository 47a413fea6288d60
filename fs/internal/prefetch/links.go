package prefetch

import (
	"context"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stagefs/internal/origin"
)

// maxLinks is how many symbolic links one path may go through, as in the kernel.
const maxLinks = 40

// Escape is a symbolic link's target outside the mount. A plan reports it, but does not fail for
// it: environments are full of links to the node's own files.
type Escape struct{ Target string }

func (e Escape) Error() string { return "it is a symbolic link to " + e.Target + ", outside the mount" }

// followLink has a link's target visited in the next round of [Plan.Add].
func (p *Plan) followLink(ctx context.Context, link string) error {
	target, err := p.resolve(p.caller(ctx), link)
	escape, escapes := err.(Escape)
	switch {
	case escapes:
		p.failed(link, escape)
	case origin.Missing(err) || err == syscall.ELOOP: // It leads nowhere.
	case err != nil:
		return err
	case !isWithin(link, target): // Otherwise it leads back to a directory above itself.
		p.mu.Lock()
		defer p.mu.Unlock()
		p.targets[target] = true
	}
	return nil
}

func isWithin(at, dir string) bool { return dir == "." || at == dir || strings.HasPrefix(at, dir+"/") }

// resolve gives the path without symbolic links that a link leads to. It takes one name at a
// time, because ".." after a link means the parent of that link's target.
func (p *Plan) resolve(c origin.Caller, link string) (string, error) {
	done, name := split(link)
	rest := []string{name}
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		target, isLink, err := p.linkAt(c, next)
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
			inside, ok := p.relative(target)
			if !ok {
				return "", Escape{path.Join(target, path.Join(rest...))}
			}
			done, target = ".", inside
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

// linkAt reads the symbolic link at a path, if there is one. Above the mount's root nothing can be
// looked at, so that is given as a link to the absolute path.
func (p *Plan) linkAt(c origin.Caller, at string) (target string, isLink bool, err error) {
	if at == ".." {
		return path.Dir(p.tree.Absolute(".")), true, nil
	}
	attr, err := p.tree.Stat(c, at)
	if err != nil || attr.Kind() != unix.S_IFLNK {
		return "", false, err
	}
	target, err = p.tree.Readlink(c, at)
	return target, true, err
}

func (p *Plan) relative(absolute string) (string, bool) {
	root := strings.TrimSuffix(p.tree.Absolute("."), "/")
	rest, ok := strings.CutPrefix(absolute, root)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// nextRound takes the targets that no earlier round has covered.
func (p *Plan) nextRound() (paths []string) {
	for target := range p.targets {
		if !p.isCovered(target) {
			paths = append(paths, target)
		}
	}
	clear(p.targets)
	return paths
}

func (p *Plan) isCovered(at string) bool {
	for ; at != "."; at = path.Dir(at) {
		if p.roots[at] {
			return true
		}
	}
	return p.roots["."]
}
