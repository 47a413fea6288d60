package hooks

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/origin"
)

const jobsDir = "/run/stagefs"

// takeDown removes a job's root directory, and all that is mounted in it.
func takeDown(ctx context.Context, root string) error {
	drafts, _ := filepath.Glob(root + draftPattern)
	for _, file := range append(drafts, root+manifestName, root+idleName) {
		_ = unix.Unlink(file)
	}
	unbindScratch(root)
	return layout.Clear(ctx, root)
}

// checkJobsDir makes sure that nobody but root can put anything where root will mount.
func checkJobsDir() error {
	var stat unix.Stat_t
	if err := unix.Lstat(jobsDir, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || stat.Uid != 0 || stat.Mode&0o022 != 0 {
		return fmt.Errorf("%s is not a directory that root alone can write. Remove it", jobsDir)
	}
	return nil
}

// lockRoot makes a job's root directory if need be, and locks it.
func lockRoot(ctx context.Context, root string) (*os.File, error) {
	if _, err := layout.MakePoint("/", jobsDir); err != nil {
		return nil, err
	}
	if err := checkJobsDir(); err != nil {
		return nil, err
	}
	for {
		if err := os.Mkdir(root, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		lock, err := layout.Lock(ctx, root)
		if !errors.Is(err, fs.ErrNotExist) { // Else an epilog removed it while we waited.
			return lock, err
		}
	}
}

// admit lets user search the directory, and no one else. Reading is withheld, because a user who
// could open the directory could hold its lock. With no user the directory will hold only links.
func admit(dir *os.File, user *origin.Identity) error {
	if user == nil {
		return dir.Chmod(0o711)
	}
	if unix.Fsetxattr(int(dir.Fd()), "system.posix_acl_access", searchACL(user.UID), 0) == nil {
		return nil
	}
	// The user's group can search too then, but the server checks who makes each request.
	return errors.Join(dir.Chown(0, int(user.GID)), dir.Chmod(0o710))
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
