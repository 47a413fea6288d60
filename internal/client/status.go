package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"stagefs/internal/cachedir"
	"stagefs/internal/control"
	"stagefs/internal/errand"
	"stagefs/internal/keeper"
	"stagefs/internal/mounts"
)

const statusLimit = 10 * time.Second

// StatusOf asks the daemon of the mount that holds path.
func StatusOf(path string) (control.Status, error) {
	m, rel, found, err := mounts.Find(path)
	if err != nil {
		return control.Status{}, err
	} else if !found {
		return control.Status{}, fmt.Errorf("%q is not in a stagefs mount. `stagefs status` lists those there are", path)
	}
	status, err := ask(m, control.Path(rel))
	if err != nil || rel == "." || status.Path == nil || status.Path.CachedFiles > 0 || slices.ContainsFunc(status.Mounts, isDown) {
		return status, err
	}
	// Nothing is cached under a symbolic link's own name. Only now is it worth a call into the mount.
	if targets, _ := findTargets([]string{path}, 300*time.Millisecond); len(targets) == 1 && string(targets[0].paths[0]) != rel {
		return ask(targets[0].mount, targets[0].paths[0])
	}
	return status, nil
}

func isDown(m control.MountStatus) bool { return m.OriginState == control.OriginDown }

func ask(m mounts.Info, paths ...control.Path) (control.Status, error) {
	answer, err := keeper.Ask(m, control.Message{Op: control.OpStatus, Paths: paths}, statusLimit)
	if err == nil && answer.Status == nil {
		err = fmt.Errorf("the daemon of %s sent no status", m.Point)
	}
	if err != nil {
		return control.Status{}, err
	}
	return *answer.Status, nil
}

// Survey asks the daemon of cacheDir, whose mounts may be in other namespaces, and then
// those behind the mounts that we can see and may use. problems are the ones that are silent.
func Survey(cacheDir string) (statuses []control.Status, problems []error) {
	if status := askCache(cacheDir); status != nil {
		statuses = append(statuses, *status)
	}
	visible, err := mounts.List()
	if err != nil {
		return statuses, []error{err}
	}
	answers, failures := make([]control.Status, len(visible)), make([]error, len(visible))
	var asking sync.WaitGroup
	asked := map[string]bool{}
	for i, m := range visible {
		if !asked[m.Device] && (os.Geteuid() == 0 || m.Owner == 0 || int(m.Owner) == os.Geteuid()) {
			asked[m.Device] = true
			asking.Go(func() { answers[i], failures[i] = ask(m) })
		}
	}
	asking.Wait()
	for i, answer := range answers {
		if answer.Daemon.PID != 0 || answer.Cache.Dir != "" {
			statuses = merge(statuses, answer)
		} else if failures[i] != nil && !errors.As(failures[i], new(control.Refusal)) { // Refused: another job's.
			problems = append(problems, failures[i])
		}
	}
	return statuses, problems
}

func askCache(dir string) *control.Status {
	address, err := errand.Run(time.Second, nil, func() (control.Address, error) {
		dir, err := cachedir.Locate(dir)
		return control.CacheAddress(dir), err
	})
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := address.Dial(ctx, 0, uint32(os.Geteuid()))
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(statusLimit))
	answer, _ := conn.Call(control.Message{Op: control.OpStatus})
	return answer.Status
}

// merge adds a daemon, or the mounts that an earlier answer of the same daemon left out.
func merge(statuses []control.Status, next control.Status) []control.Status {
	at := slices.IndexFunc(statuses, func(s control.Status) bool { return s.Cache.Dir == next.Cache.Dir })
	if at < 0 {
		return append(statuses, next)
	}
	known := statuses[at].Mounts
	for _, m := range next.Mounts {
		if !slices.ContainsFunc(known, func(k control.MountStatus) bool { return k.Point == m.Point && k.Origin == m.Origin }) {
			statuses[at].Mounts = append(statuses[at].Mounts, m)
		}
	}
	return statuses
}
