package mounts

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Bind shows the file or directory at source on point too. It needs CAP_SYS_ADMIN.
func Bind(source, point string) error {
	if err := unix.Mount(source, point, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("cannot bind %s to %s: %w", source, point, err)
	}
	return nil
}
