package writes

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

// Users 1 and 2 share group 2001; user 3 shares none. "as N COMMAND" reports how the command ended.
const asUsers = `mkdir -m 777 $1; cd $1
as() {
	case $1 in 2) groups=--groups=2001 ;; *) groups=--clear-groups ;; esac
	setpriv --reuid=100$1 --regid=200$1 $groups sh -c "$2" 2>&1 && echo "$2: done" || echo "$2: failed"
}
show() { stat -c '%n %F %a %u:%g %h' "$@"; }
`

var permissionCases = map[string]string{
	"owners of new files": `as 1 'touch f m.pt; mkdir d; mkfifo p; ln -s f s'; show *`,
	"setgid directories":  `mkdir d; chown :2001 d; chmod 2777 d; as 3 'touch d/f; echo > d/m.pt; mkdir d/e; mkfifo d/p'; show d/*`,
	"search":              `mkdir -m 700 d; echo > d/f; as 1 'cat d/f'; as 1 'ls d'; chmod 711 d; as 1 'cat d/f'; as 1 'ls d'; chmod 744 d; as 1 'ls d; stat d/f'`,
	"open modes": `as 1 'echo data > f'; for mode in 640 064 406 220; do as 1 "chmod $mode f"
		for user in 1 2 3; do as $user 'cat f'; as $user ': >> f'; as $user 'truncate -s 5 f'; done; done`,
	"files made unwritable": `as 1 'umask 777; echo data > f; echo data > m.pt'; as 1 'exec 3> g; chmod 0 g; echo data >&3'; show *; cat f g m.pt`,
	"group directories":     `mkdir -m 770 d; chown :2001 d; for user in 1 2 3; do as $user "echo > d/f$user; mkdir d/d$user; rm d/f1"; done; show d/*`,
	"sticky directories": `mkdir -m 1777 d; as 1 'umask 0; echo > d/f; echo old > d/m.pt; mkdir d/e'; as 2 'echo > d/g'
		for try in 'rm -f d/f' 'rmdir d/e' 'mv d/f d/h' 'mv d/g d/f' 'echo new | tee d/m.pt'; do as 2 "$try"; done; as 1 'mv d/f d/h'; show d/*; cat d/m.pt`,
	"chmod":              `as 1 'touch f'; as 2 'chmod 777 f'; as 1 'chmod 6755 f'; show f; chown :2003 f; as 1 'chmod 2755 f'; show f`,
	"chown":              `as 2 'touch f; chmod 6755 f'; as 2 'chown 1001 f'; as 2 'chgrp 2003 f'; as 1 'chgrp 2001 f'; show f; as 2 'chgrp 2001 f'; show f; chown -h 7:8 f; show f`,
	"setuid":             `for change in 'echo >> f' 'echo 1<> f' 'truncate -s 1 f' ': > f'; do rm -f f; echo data > f; chmod 6777 f; as 1 "$change"; show f; done`,
	"times":              `as 1 'touch f g; chmod 666 f'; as 2 'touch f'; as 2 'touch -d @5 f'; as 2 'touch g'; as 1 'chmod 0 g; touch -d @5 g'; stat -c %Y g`,
	"moving directories": `as 1 'mkdir -m 777 a b; mkdir a/d'; as 2 'mv a/d a/e'; as 2 'mv a/e b/e'; as 1 'mv a/e b/e'; show a b b/e`,
	"links":              `as 1 'echo > f; chmod 600 f; mkdir d'; as 2 'ln f g'; as 1 'ln f h'; as 2 'ln -s f d/s'; as 2 'ln -s f s; cat s'; show *`,
	"devices":            `mknod c c 240 1; mknod b b 4000 300000; as 1 'mknod d c 240 1'; stat -c '%n %F %t %T' b c`,
	"xattrs":             `as 1 'echo > f; setfattr -n user.k -v v f'; as 2 'setfattr -n user.k -v w f'; as 2 'getfattr -d f'; chmod 600 f; as 2 'getfattr -n user.k f'`,
	"programs":           `cp /bin/echo x; as 1 './x ran'; chmod 744 x; as 1 './x ran'`,
}

func TestRootsSharedMountAllowsEachUserWhatAPlainDirectoryDoes(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.NeedRoot("several users")
		n.Need("setpriv", "setfattr")
		n.Origin = n.Backing
		n.Must(os.Mkdir(n.Origin+"/plain", 0o755))
		n.Mount(ttl, "--allow-other")
		for name, script := range permissionCases {
			t.Run(name, func(t *testing.T) {
				n := n.With(t)
				script = `set -- "$(echo $1 | tr ' ' _)"; ` + asUsers + script
				if got, want := n.Sh(n.Mnt, script, name), n.Sh(n.Origin+"/plain", script, name); got != want {
					t.Errorf("on the mount:\n%sin a plain directory:\n%s", got, want)
				}
			})
		}
	})
}

// The server reaches a file by its path, and has to read a program for the kernel to run it.
func TestAUserNeedsAnOpenPathToAWorkingDirectoryAndReadPermissionOnAProgram(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.NeedRoot("several users")
		n.Sh(n.Backing, "cp /bin/true x; chmod 711 x; mkdir -p d/e; echo > d/e/f; chmod 700 d")
		got := n.Mount("--allow-other").Sh(n.Mnt, asUsers+`as 1 ../x; cd ../d/e; as 1 'cat f'`, "work")
		if strings.Count(got, "Permission denied") != 2 {
			t.Errorf("the user got\n%s", got)
		}
	})
}
