package report

import (
	"fmt"
	"io"

	"stagefs/internal/service/cachedir"
	"stagefs/internal/service/control"
)

// UserCache is a user's cache, as root sees it.
type UserCache struct {
	Dir       control.Path           `json:"dir"`
	UID       uint32                 `json:"uid"`
	UsedBytes int64                  `json:"used_bytes"`
	Files     int64                  `json:"files"`
	Kept      []cachedir.KeptOutputs `json:"kept_outputs,omitempty"`
}

// UserCaches writes them for people.
func UserCaches(w io.Writer, caches []UserCache) error {
	var p page
	for _, c := range caches {
		fmt.Fprintf(&p, "\nCache of uid %d in %s\n", c.UID, printable(c.Dir))
		p.row("used", Size(c.UsedBytes), Count(c.Files, "file"))
		for _, kept := range c.Kept {
			p.row("kept", UsersKeptOutputs(kept, c.Dir))
		}
	}
	_, err := io.WriteString(w, p.String())
	return err
}

// UsersKeptOutputs is [KeptOutputs] for root, who must not copy them with root's rights.
func UsersKeptOutputs(kept cachedir.KeptOutputs, dir control.Path) string {
	return fmt.Sprintf("%s, %s, that a job did not finish staging out to %q. Its user's next `stagefs run` on this node delivers it, "+
		"and `stagefs clean --force --cache-dir %s` removes it", Count(kept.Files, "file"), Size(kept.Bytes), kept.Destination, ShellWord(dir))
}
