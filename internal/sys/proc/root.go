package proc

import (
	"strings"

	"golang.org/x/sys/unix"
)

// IsNodesRoot tells a process of the node's root from other users', even in a user namespace where
// all of them show as nobody. Only root has CAP_SYS_ADMIN in a namespace that maps every user.
func IsNodesRoot(pid int) bool {
	const everyUser = "4294967295"
	mapping := strings.Fields(Thread(pid).read("uid_map"))
	mapsEveryUser := len(mapping) == 3 && mapping[2] == everyUser
	capabilities := number(field(Thread(pid).read("status"), "CapPrm"), 16)
	return showsOurIDs() && mapsEveryUser && capabilities&(1<<unix.CAP_SYS_ADMIN) != 0
}
