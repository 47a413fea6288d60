package job

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/config"
	"stagefs/internal/cli/gain"
	"stagefs/internal/cli/job/step"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/cli/report"
	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/treedir"
)

// A read-only origin is worth making static from this many checks that found nothing new, and this much waiting.
const (
	manyRechecks    = 200
	longWaitSeconds = 0.5
)

// faster is what to add to a job's command line.
type faster struct {
	static   []string
	stageOut string
}

// adviseFaster gives a line with a sentence and one with a whole command, or nothing. It has to have seen all that the job writes,
// so it keeps quiet about a job that failed, and about one with other tasks or other nodes.
func (p *plan) adviseFaster(s *stage, c course) string {
	if !s.ending.Succeeded || p.Settings.HomeIsAway || p.step != nil || step.FindNodes(os.Getenv).Several {
		return ""
	}
	advice, _ := errand.Run(lookLimit, nil, func() (string, error) {
		f := p.findFaster(s, c)
		if len(f.static) == 0 && f.stageOut == "" {
			return "", nil
		}
		return fmt.Sprintf("stagefs: %s\n  %s\n", f.sentence(), p.fasterLine(f)), nil
	})
	return advice
}

func (p *plan) findFaster(s *stage, c course) (f faster) {
	for _, o := range c.origins {
		origin := string(o.Spec.Origin)
		if o.Usage == nil || !slices.ContainsFunc(p.wanted, func(w config.Origin) bool { return w.Path == origin }) {
			continue
		}
		survey := gain.Survey{
			Origin: origin, Dirs: o.Usage.Dirs, Lasted: c.lasted,
			Fixed: p.fixedPaths(origin), Broad: slices.Contains(p.automatic, origin),
		}
		switch {
		case o.Spec.ReadOnly:
			if !survey.Broad && waitedForRechecks(o, c.lasted) {
				f.static = append(f.static, origin)
			}
		case survey.IsAllInput():
			f.static = append(f.static, origin)
		case s.isolation != supervisor.Shared: // Under $STAGEFS_ROOT one origin cannot lie in another.
			inputs := survey.OnlyRead()
			f.static = append(f.static, inputs...)
			survey.Fixed = append(survey.Fixed, inputs...)
			if dir, found := survey.OnlyWritten(); found && p.StageOut == "" && p.fitsLocally(o.WrittenBytes) {
				f.stageOut = dir
			}
		}
	}
	return f
}

func waitedForRechecks(o report.Outcome, lasted time.Duration) bool {
	return lasted > o.Spec.TTL && !o.Usage.Dirs[0].Live && o.Rechecks >= manyRechecks && o.WaitedSeconds >= longWaitSeconds
}

// fixedPaths are those that the job may write without an origin's mount seeing it, and those that many programs write.
func (p *plan) fixedPaths(origin string) (paths []string) {
	table, _ := mounts.Read()
	for _, path := range []string{os.Getenv("HOME"), p.Settings.TraceDir, p.Settings.LogFile, p.outputs.Destination.Path} {
		if resolved, _ := table.Resolve(path); path != "" {
			paths = append(paths, path, resolved)
		}
	}
	// A user who names the working directory as an origin is likely to have input there.
	if dir, _ := unix.Getwd(); dir != origin {
		paths = append(paths, dir)
	}
	for _, other := range p.wanted {
		if other.Path != origin {
			paths = append(paths, other.Path)
		}
	}
	return paths
}

func (p *plan) fitsLocally(bytes int64) bool {
	return 2*bytes < treedir.Free(p.Settings.CacheDir).Bytes
}

func (f faster) sentence() string {
	var conditions []string
	if len(f.static) > 0 {
		conditions = append(conditions, "nothing changes the :static input during the job")
	}
	if f.stageOut != "" {
		conditions = append(conditions, "no other node needs the --stage-out results at once")
	}
	return "this line is faster, if " + strings.Join(conditions, ", and ") + ":"
}

func (p *plan) fasterLine(f faster) string {
	words := slices.Concat([]string{programName(), "run"}, p.Flags)
	added := slices.Clone(f.static)
	for _, typed := range p.Origins {
		// An origin keeps the name that it was typed with, by which $STAGEFS_ROOT and containers have it.
		origin := config.ParseOrigin(typed)
		absolute, _ := mounts.Abs(origin.Path)
		if resolved := p.names[filepath.Clean(absolute)]; slices.Contains(f.static, resolved) {
			typed = staticOrigin(origin.Path)
			added = slices.DeleteFunc(added, func(dir string) bool { return dir == resolved })
		}
		words = append(words, typed)
	}
	for _, dir := range added {
		words = append(words, staticOrigin(dir))
	}
	if f.stageOut != "" {
		words = append(words, "--stage-out", strings.ReplaceAll(f.stageOut, "%n", "%%n"))
	}
	words = slices.Concat(words, []string{"--"}, p.Command)
	for i, word := range words {
		words[i] = report.ShellWord(control.Path(word))
	}
	return strings.Join(words, " ")
}

func staticOrigin(path string) string {
	return config.Origin{Path: path, ReadOnly: true, Static: true}.String()
}

// programName is how a shell finds this program.
func programName() string {
	const name = "stagefs"
	if found, _ := exec.LookPath(name); isSameFile(found, "/proc/self/exe") {
		return name
	}
	return os.Args[0]
}
