package report

import (
	"encoding/json"
	"io"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// JSON writes one object, with the first cache at the top level. contents is what a cache without
// a mount holds, and is empty if there are statuses. A daemon that is not there is null,
// because a pid of 0 would make `kill` hit the caller's own process group.
func JSON(w io.Writer, statuses []control.Status, contents control.Status, kept []cachedir.KeptOutputs, users []UserCache) error {
	document := struct {
		Daemon  *control.DaemonStatus  `json:"daemon"`
		Cache   *control.CacheStatus   `json:"cache"`
		Mounts  []control.MountStatus  `json:"mounts"`
		Path    *control.PathStatus    `json:"path,omitempty"`
		Origins []control.PathStatus   `json:"origins,omitempty"`
		Trees   []control.TreeStatus   `json:"trees,omitempty"`
		Others  []control.Status       `json:"others,omitempty"`
		Kept    []cachedir.KeptOutputs `json:"kept_outputs,omitempty"`
		Users   []UserCache            `json:"user_caches,omitempty"`
	}{Mounts: []control.MountStatus{}, Path: contents.Path, Origins: contents.Origins, Trees: contents.Trees, Kept: kept, Users: users}
	if len(statuses) > 0 {
		first := statuses[0]
		if first.Daemon.PID != 0 {
			document.Daemon = &first.Daemon
		}
		document.Cache = &first.Cache
		document.Path = first.Path
		document.Trees = first.Trees
		document.Mounts = append(document.Mounts, first.Mounts...)
		document.Others = statuses[1:]
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}
