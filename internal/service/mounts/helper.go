package mounts

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
)

// Helper finds the setuid program that mounts for a plain user. The system's comes before
// PATH, where a conda environment may have put a copy that is not setuid.
func Helper() (string, error) {
	for _, dir := range []string{"/usr/bin/", "/bin/", ""} {
		for _, name := range []string{"fusermount3", "fusermount"} {
			if path, err := exec.LookPath(dir + name); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%w: fusermount3 is not installed. Ask for the fuse3 package, or use `stagefs run`", errNoFUSE)
}

func mountWithHelper(point string, o Options) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(pair[0]) }()
	theirs := os.NewFile(uintptr(pair[1]), "fusermount3's socket")

	source := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(o.Source)
	options := append(o.access(), "nosuid", "nodev", "subtype="+subtype, "fsname="+source)
	if o.ReadOnly {
		options = append(options, "ro")
	}
	err = runHelper([]*os.File{theirs}, "-o", strings.Join(options, ","), "--", point)
	_ = theirs.Close()
	if err != nil {
		denied := unix.Access(devicePath, unix.R_OK|unix.W_OK)
		if denied != nil {
			return -1, noDevice(denied)
		}
		if strings.Contains(err.Error(), "mounting over filesystem type") { // BeeGFS, for one, is not on its list.
			return -1, fmt.Errorf("%w. Choose a mount point on a local disk, or use `stagefs run`", err)
		}
		return -1, err
	}
	device, err := rpc.ReceiveDescriptor(pair[0])
	if err != nil {
		return -1, fmt.Errorf("fusermount3 sent no device: %w", err)
	}
	return device, nil
}

func unmountWithHelper(point string, lazy bool) error {
	mode := "-u"
	if lazy {
		mode = "-uz"
	}
	err := runHelper(nil, mode, "--", point)
	// Its exit status is 1 whatever the cause. For the mount's owner, only a busy mount is likely.
	if !lazy && HelperRefused(err) {
		return fmt.Errorf("%w: %w", unix.EBUSY, err)
	}
	return err
}

// Complaint is what the helper said as it failed.
type Complaint string

func (c Complaint) Error() string { return string(c) }

// HelperRefused tells whether fusermount3 ran and would not mount. It may do so in another place.
func HelperRefused(err error) bool { return errors.As(err, new(Complaint)) }

func runHelper(files []*os.File, arguments ...string) error {
	helper, err := Helper()
	if err != nil {
		return err
	}
	command := exec.Command(helper, arguments...)
	command.Dir = "/"
	command.Env = []string{"_FUSE_COMMFD=3", "LC_ALL=C"}
	command.ExtraFiles = files
	output, err := command.CombinedOutput()
	if err == nil {
		return nil
	}
	if said := strings.TrimSpace(string(output)); said != "" {
		return Complaint(said)
	}
	return fmt.Errorf("%s: %w", helper, err)
}
