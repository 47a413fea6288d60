package hooks

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/job/layout"
	"stagefs/internal/origin"
)

const jobsFolder = "/run/stagefs"

// takeDown removes a job's root folder, and all that is mounted in it.
func takeDown(ctx context.Context, root string) error {
	_ = unix.Unlink(root + manifestName)
	_ = unix.Unlink(root + draftName)
	return layout.Clear(ctx, root)
}

// checkJobsFolder makes sure that nobody but root can put anything where root will mount.
func checkJobsFolder() error {
	var stat unix.Stat_t
	if err := unix.Lstat(jobsFolder, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || stat.Uid != 0 || stat.Mode&0o022 != 0 {
		return fmt.Errorf("%s is not a folder that root alone can write. Remove it", jobsFolder)
	}
	return nil
}

// claim makes a job's root folder if need be, and locks it.
func claim(ctx context.Context, root string) (*os.File, error) {
	if _, err := layout.MakePoint("/", jobsFolder); err != nil {
		return nil, err
	}
	if err := checkJobsFolder(); err != nil {
		return nil, err
	}
	for {
		if err := os.Mkdir(root, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		if lock, err := layout.Lock(ctx, root); !errors.Is(err, fs.ErrNotExist) {
			return lock, err
		}
	}
}

// admit lets user search the folder, and no one else. Reading is withheld, because a user who
// could open the folder could hold its lock. With no user the folder will hold only links.
func admit(folder *os.File, user *origin.Identity) error {
	if user == nil {
		return folder.Chmod(0o711)
	}
	if unix.Fsetxattr(int(folder.Fd()), "system.posix_acl_access", searchACL(user.UID), 0) == nil {
		return nil
	}
	// The user's group can search too then, but the daemon checks who makes each request.
	return errors.Join(folder.Chown(0, int(user.GID)), folder.Chmod(0o710))
}

// searchACL is "user::rwx user:UID:--x group::--- mask::--x other::---" as the kernel takes it.
func searchACL(uid uint32) []byte {
	const (
		version                          = 2
		owner, named, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
		nobody                           = math.MaxUint32
	)
	acl := binary.LittleEndian.AppendUint32(nil, version)
	acl, _ = binary.Append(acl, binary.LittleEndian, []struct {
		Tag, Permissions uint16
		ID               uint32
	}{{owner, 7, nobody}, {named, 1, uid}, {group, 0, nobody}, {mask, 1, nobody}, {other, 0, nobody}})
	return acl
}
