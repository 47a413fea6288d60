package client

import (
	"testing"

	"stagefs/internal/service/control"
)

func TestAnswersAreMergedByDaemonAndNotByCachePath(t *testing.T) {
	answer := func(pid int, point control.Path) control.Status {
		return control.Status{
			Daemon: control.DaemonStatus{PID: pid}, Cache: control.CacheStatus{Dir: "/var/tmp/cache"},
			Mounts: []control.MountStatus{{Point: point}},
		}
	}
	var all []control.Status
	for _, next := range []control.Status{answer(1, "/a"), answer(2, "/b"), answer(1, "/a"), answer(1, "/c")} {
		all = merge(all, next)
	}
	if len(all) != 2 || len(all[0].Mounts) != 2 || len(all[1].Mounts) != 1 {
		t.Errorf("got %+v", all)
	}
}
