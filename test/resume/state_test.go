package resume

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A kind is what a name holds.
type kind string

const (
	directory kind = "directory"
	symlink   kind = "symlink"
	model     kind = "model"
	optimizer kind = "optimizer"
	pointer   kind = "pointer" // a small file that names a step
	marker    kind = "marker"  // the empty file markerName
	torn      kind = "torn"    // not a whole version of anything
)

const (
	markerName  = "DONE"
	logName     = "train.log"
	metricsName = "metrics.csv"
)

type entry struct {
	Kind kind
	Step int // that a file was saved at, or that a link leads to
}

// A state is a directory tree by relative path, without its logs.
type state map[string]entry

func (s state) String() string {
	var words []string
	for _, path := range slices.Sorted(maps.Keys(s)) {
		switch e := s[path]; {
		case e.Kind == directory:
			words = append(words, path+"/")
		case e.Step == 0:
			words = append(words, fmt.Sprintf("%s=%s", path, e.Kind))
		default:
			words = append(words, fmt.Sprintf("%s=%d", path, e.Step))
		}
	}
	return "{" + strings.Join(words, " ") + "}"
}

func within(path, tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") }

func (s state) has(path string) bool { return s[path].Kind != "" }

func (s state) remove(tree string) {
	maps.DeleteFunc(s, func(path string, _ entry) bool { return within(path, tree) })
}

func (s state) rename(from, to string) {
	s.remove(to)
	for path, e := range maps.Clone(s) {
		if within(path, from) {
			s[to+strings.TrimPrefix(path, from)] = e
			delete(s, path)
		}
	}
}

// The beginnings of names that only stagefs makes.
const (
	hidden    = "."
	temporary = ".stagefs-"
)

func (s state) without(prefix string) state {
	shown := maps.Clone(s)
	maps.DeleteFunc(shown, func(path string, _ entry) bool { return strings.Contains("/"+path, "/"+prefix) })
	return shown
}

func stepName(step int) string { return fmt.Sprint("step-", step) }

// stepOf is the number in a name that begins as stepName's do, or else 0.
func stepOf(name string) (step int) {
	_, _ = fmt.Sscanf(name, "step-%d", &step)
	return step
}

// noise is the same in every process. Files and logs are cut from it.
var noise = func() []byte {
	data := make([]byte, 512<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return data
}()

// content is the whole of a file. Every version of a kind has one size, so a size tells the copier nothing.
// The model is the largest, so it is still on its way when the files that were written after it have been copied.
func (e entry) content() []byte {
	if e.Kind == marker {
		return nil
	}
	size := map[kind]int{model: 300 << 10, optimizer: 40 << 10}[e.Kind]
	return append(fmt.Appendf(nil, "%s %02d\n", e.Kind, e.Step), noise[e.Step:][:size]...)
}

func recognize(name string, data []byte) entry {
	if name == markerName && len(data) == 0 {
		return entry{Kind: marker}
	}
	var e entry
	_, err := fmt.Fscanf(bytes.NewReader(data), "%s %d\n", &e.Kind, &e.Step)
	if err != nil || !bytes.Equal(data, e.content()) {
		return entry{Kind: torn}
	}
	return e
}

// A view is all that is in a directory at one moment.
type view struct {
	State state
	Logs  map[string]int // lengths; -1 for a log that is not a prefix of noise
}

func look(root string) (view, error) {
	v := view{State: state{}, Logs: map[string]int{}}
	err := filepath.WalkDir(root, func(full string, found fs.DirEntry, err error) error {
		if err != nil || full == root {
			return err
		}
		path := strings.TrimPrefix(full, root+"/")
		if found.IsDir() {
			v.State[path] = entry{Kind: directory}
			return nil
		}
		if found.Type() == fs.ModeSymlink {
			target, err := os.Readlink(full)
			v.State[path] = entry{symlink, stepOf(target)}
			return err
		}
		data, err := os.ReadFile(full)
		switch {
		case path != logName && path != metricsName:
			v.State[path] = recognize(found.Name(), data)
		case bytes.HasPrefix(noise, data):
			v.Logs[path] = len(data)
		default:
			v.Logs[path] = -1
		}
		return err
	})
	return v, err
}
