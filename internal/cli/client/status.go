package client

import (
	"fmt"
	"slices"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/keeper"
	"stagefs/internal/service/mounts"
)

const (
	statusLimit = 10 * time.Second // for a server's answer
	// statusLookLimit bounds a look into the mount. It is short, because the origin may hang
	// and the server not know it yet.
	statusLookLimit = time.Second
)

// StatusOf asks the server of the mount that holds path.
func StatusOf(path string) (control.Status, error) {
	m, rel, found, err := mounts.Find(path)
	if err != nil {
		return control.Status{}, err
	}
	if !found {
		return control.Status{}, fmt.Errorf("%q is not in a stagefs mount. `stagefs status` lists those there are", path)
	}
	status, err := askAbout(m, control.Path(rel))
	nothingCached := err == nil && status.Path != nil && status.Path.CachedFiles == 0
	if !nothingCached || rel == "." || slices.ContainsFunc(status.Mounts, isDown) {
		return status, err
	}
	// Nothing is cached under a symbolic link's own name. Only now is it worth a call into the mount.
	targets, _ := findTargets([]string{path}, statusLookLimit)
	leadsElsewhere := len(targets) == 1 && string(targets[0].paths[0]) != rel
	if leadsElsewhere {
		return askAbout(targets[0].mount, targets[0].paths[0])
	}
	return status, nil
}

func isDown(m control.MountStatus) bool { return m.OriginState == control.OriginDown }

func askAbout(m mounts.Info, path control.Path) (control.Status, error) {
	return ask(m, control.Message{Op: control.OpStatus, Paths: []control.Path{path}})
}

func ask(m mounts.Info, request control.Message) (control.Status, error) {
	answer, err := keeper.Ask(m, request, statusLimit)
	if err == nil && answer.Status == nil {
		err = fmt.Errorf("the server of %s sent no status", m.Point)
	}
	if err != nil {
		return control.Status{}, err
	}
	return *answer.Status, nil
}
