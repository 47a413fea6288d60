package client

import (
	"fmt"
	"slices"
	"time"

	"stagefs/internal/control"
	"stagefs/internal/keeper"
	"stagefs/internal/mounts"
)

const (
	statusLimit = 10 * time.Second // for a daemon's answer
	// statusLookLimit bounds a look into the mount. It is short, because the origin may hang
	// and the daemon not know it yet.
	statusLookLimit = time.Second
)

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
	if targets, _ := findTargets([]string{path}, statusLookLimit); len(targets) == 1 && string(targets[0].paths[0]) != rel {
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
