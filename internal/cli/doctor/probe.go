package doctor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/errand"
	"stagefs/internal/sys/proc"
)

// ProbeCommand is the hidden command that has to call Probe.
const ProbeCommand = "probe"

const (
	probeLimit  = 5 * time.Second
	trialPrefix = "stagefs-doctor-" // starts the name of a trial directory
)

// Probe runs in a process that Examine has started, with the arguments that it was given.
func Probe(w io.Writer, name, request string) error {
	var r Request
	if err := json.Unmarshal([]byte(request), &r); err != nil {
		return fmt.Errorf("only `stagefs doctor` can start a probe: %w", err)
	}
	probes := map[string]func(Request) ([]finding, error){
		"mount": probeMount, "bind": probeBind, "overlay": probeOverlay, "takeover": probeTakeover, "kill": probeKill,
		"cache": probeCache, "disks": probeDisks, "origin": probeOrigin,
	}
	if probes[name] == nil {
		return fmt.Errorf("no probe is called %q", name)
	}
	needsOrigin := name == "kill" || name == "origin"
	if needsOrigin && len(r.Origins) != 1 {
		return fmt.Errorf("the probe %q takes one origin", name)
	}
	findings, err := probes[name](r)
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(findings)
}

func probeArguments(name string, r Request) []string {
	request, _ := json.Marshal(r) // Every field can be encoded.
	return []string{ProbeCommand, name, string(request)}
}

// runProbe runs a probe in a process of its own.
func runProbe(name string, r Request, limit time.Duration, isolation syscall.SysProcAttr) ([]finding, error) {
	isolation.Setpgid = true // After Ctrl-C it still finishes, and removes what it made.
	return collect(&exec.Cmd{
		Path: proc.OwnProgram, Args: append([]string{"stagefs"}, probeArguments(name, r)...), Dir: "/", SysProcAttr: &isolation,
	}, limit)
}

// collect runs a command that prints findings. If it fails, its standard error becomes the error.
func collect(command *exec.Cmd, limit time.Duration) (findings []finding, err error) {
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Start(); err != nil {
		if path, ok := errors.AsType[*os.PathError](err); ok {
			err = path.Err
		}
		return nil, err
	}
	err = errand.Do(limit, nil, command.Wait)
	switch {
	case errors.Is(err, errand.ErrLate):
		_ = command.Process.Kill()
		return nil, err
	case err != nil && stderr.Len() > 0:
		oneLine := strings.NewReplacer("stagefs: warning: ", "", "stagefs: ", "", "\n", "; ")
		return nil, fmt.Errorf("%.600s", oneLine.Replace(strings.TrimSpace(stderr.String())))
	case err != nil:
		return nil, err
	}
	return findings, json.Unmarshal(stdout.Bytes(), &findings)
}

// trialDirectory makes a directory on local storage, beside the cache if it can.
func trialDirectory(r Request) (string, error) {
	table, err := mounts.Read()
	if err != nil {
		return "", err
	}
	for _, place := range []string{filepath.Dir(string(r.Cache.Dir)), "/var/tmp", "/tmp", "/dev/shm"} {
		place, err := table.Resolve(place)
		if err != nil || table.Holder(place).Remote() {
			continue
		}
		dir, err := os.MkdirTemp(place, trialPrefix)
		if err == nil {
			return dir, nil
		}
	}
	return "", errors.New("no trial directory can be made in /var/tmp, /tmp or /dev/shm")
}

// namelessFile is gone once it is closed. Its name is one that stagefs would clear after a crash.
func namelessFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".stagefs-*.tmp")
	if path, ok := errors.AsType[*os.PathError](err); ok {
		return nil, path.Err
	}
	return file, errors.Join(err, os.Remove(file.Name()))
}
