package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"sync"
)

// racing reports whether this binary, and so the stagefs that it builds, detects data races.
func racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// bare reports whether Mount gives the bare origin.
func bare() bool { return os.Getenv("NODE_BARE") != "" }

// withoutRace is a subdirectory of the programs' directory. It exists only under -race.
const withoutRace = "without-race"

// raceOptions spare each process a pause at its exit, and a page fault for each page of a large buffer.
const raceOptions = "atexit_sleep_ms=0 clear_shadow_mmap_threshold=16777216"

var built string

// programs builds stagefs and the test programs once, and returns their directory.
var programs = sync.OnceValues(func() (dir string, err error) {
	if dir := os.Getenv("NODE_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	if built, err = sharedDir("stagefs-bin-"); err != nil {
		return "", err
	}
	if racing() {
		if err := buildAll(filepath.Join(built, withoutRace), false); err != nil {
			return built, err
		}
	}
	return built, buildAll(built, racing())
})

func buildAll(dir string, race bool) error {
	err := build(dir, false, "stagefs/test/slowstore", "stagefs/test/workload", "stagefs/test/load/loadgen")
	if err != nil || bare() {
		return err
	}
	return build(dir, race, "stagefs/cmd/stagefs")
}

// WithoutRaceDetector makes the test's later commands run a stagefs that was built without -race.
// It is for heavy loads, and for counts that hold only while stagefs keeps its own deadlines: the
// detector makes it ten times slower at moving data.
func (n *Node) WithoutRaceDetector() {
	dir := filepath.Join(os.Getenv("NODE_BIN"), withoutRace)
	if _, err := os.Stat(dir); err != nil { // The programs have no detector as it is.
		return
	}
	n.Must(os.Setenv("NODE_BIN", dir))
	n.Must(os.Setenv("PATH", dir+":"+os.Getenv("PATH")))
}

// wantsRaceDetector reports whether NODE_RACE matches a test's name, as it does when it is unset.
func wantsRaceDetector(test string) bool {
	return regexp.MustCompile(os.Getenv("NODE_RACE")).MatchString(test)
}

// WithPrograms calls use with a directory of the programs that NODE_BIN can name, and then removes it.
func WithPrograms(use func(dir string) error) error {
	defer removePrograms()
	dir, err := programs()
	if err != nil {
		return err
	}
	return use(dir)
}

func build(dir string, race bool, packages ...string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir + "/"}
	cgo := "CGO_ENABLED=0"
	if race {
		args, cgo = append(args, "-race"), "CGO_ENABLED=1"
	}
	command := exec.Command("go", append(args, packages...)...)
	command.Env = append(os.Environ(), cgo)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build %v: %w\n%s", packages, err, output)
	}
	return nil
}

func removePrograms() {
	if built != "" {
		_ = os.RemoveAll(built)
	}
}

// sharedDir makes a directory that every user can enter. /tmp is often a tmpfs, where no cache belongs.
func sharedDir(prefix string) (string, error) {
	dir, err := os.MkdirTemp("/var/tmp", prefix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
