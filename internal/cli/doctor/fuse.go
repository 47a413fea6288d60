package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/proc"
)

// examineFUSE mounts in both ways that stagefs does: where everyone sees it, and in a namespace.
func examineFUSE(r Request) []finding {
	device := examineDevice()
	shared, sharedErr := runProbe("mount", r, probeLimit, syscall.SysProcAttr{})
	private, privateErr := probeInNamespace("mount", r)
	stageIn := examineStageIn(r)
	if device.Level == failure && stageIn.Level != warning {
		device.Meaning += ", except for the copies of --stage-in"
	}
	findings := []finding{device, judgeHelper(sharedErr), judgeNamespaces(privateErr, device.Level == good), stageIn, examineAllowOther()}
	if sharedErr == nil {
		return append(findings, shared...)
	}
	if privateErr == nil {
		return append(findings, private...)
	}
	return append(findings, found(note, "passthrough", "not tried, because nothing could be mounted"))
}

func probeInNamespace(name string, r Request) ([]finding, error) {
	if os.Geteuid() == 0 {
		findings, err := runProbe(name, r, probeLimit, syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS})
		if err == nil {
			return findings, nil
		}
	}
	return runProbe(name, r, probeLimit, *supervisor.UserNamespace.Attributes())
}

func examineDevice() finding {
	const path = "/dev/fuse"
	device, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(device)
		// Until it is mounted, the real device refuses to be read.
		_, err = unix.Read(device, make([]byte, 1<<16))
		if errors.Is(err, unix.EPERM) {
			return found(good, path, "you may open it, so FUSE is available")
		}
		err = errors.New("it is not the FUSE device")
	}
	fix := "an admin runs `modprobe fuse`; a container needs `--device /dev/fuse`"
	if errors.Is(err, fs.ErrPermission) {
		fix = "an admin runs `chmod 666 /dev/fuse`, as distributions ship it, or mounts for you with `stagefs prolog`"
	}
	return found(failure, path, fmt.Sprintf("cannot use it (%v). You cannot mount, and `stagefs run` runs its command uncached", err)).fix(fix)
}

func judgeHelper(trial error) finding {
	const topic, lost = "fusermount3", "`stagefs mount` and `run --no-namespace` do not work for you, " +
		"and `run` shows other users' files in a writable origin as yours"
	helper, missing := mounts.Helper()
	switch {
	case trial == nil && os.Geteuid() == 0 && missing != nil:
		return found(note, topic, "not installed. Root mounts without it, but users cannot use `stagefs mount`").rootsFix("install the fuse3 package")
	case trial == nil && os.Geteuid() == 0:
		return found(good, topic, "a trial mount worked. Root needs no helper, and users have "+helper)
	case trial == nil:
		return found(good, topic, "a trial mount worked, so you can use `stagefs mount`")
	case missing != nil:
		return found(warning, topic, "not installed, so "+lost).rootsFix("install the fuse3 package")
	}
	cause, fix := trial.Error(), "check /dev/fuse, and that no container or security policy forbids mounting"
	if info, err := os.Stat(helper); err == nil && info.Mode()&fs.ModeSetuid == 0 {
		cause, fix = helper+" is not setuid root", "reinstall the fuse3 package"
	}
	return found(warning, topic, fmt.Sprintf("a trial mount failed (%s), so %s", cause, lost)).rootsFix(fix)
}

func judgeNamespaces(trial error, haveDevice bool) finding {
	const topic = namespacesTopic
	switch {
	case trial == nil && os.Geteuid() == 0:
		return found(good, topic, "`stagefs run` caches paths in place for root. Run doctor as a user to see what users get")
	case trial == nil:
		return found(good, topic, "a trial mount in one worked, so `stagefs run` caches paths in place")
	case !haveDevice:
		return found(note, topic, "no mount can be tried in one without /dev/fuse")
	}
	cause := trial.Error()
	for _, knob := range []struct {
		name string
		off  int
	}{
		{"kernel.apparmor_restrict_unprivileged_userns", 1},
		{"kernel.unprivileged_userns_clone", 0},
		{"user.max_user_namespaces", 0},
	} {
		if proc.SysctlIs(knob.name, knob.off) {
			cause = fmt.Sprintf("%s is %d", knob.name, knob.off)
		}
	}
	return found(warning, topic, fmt.Sprintf("a trial failed (%s), so `stagefs run` mounts under $STAGEFS_ROOT, not in place", cause)).
		fix("read your data from $STAGEFS_ROOT/PATH")
}

func examineAllowOther() finding {
	const topic = "user_allow_other"
	if UsersMayAllowOther() {
		return found(good, topic, "set, so users can pass --allow-other, which setuid Singularity needs")
	}
	return found(note, topic, "not set, so users cannot pass --allow-other. Only setuid Singularity or Apptainer needs that").
		rootsFix("add the line user_allow_other to /etc/fuse.conf")
}

// UsersMayAllowOther tells whether fusermount3 lets a plain user make a mount that root can enter.
func UsersMayAllowOther() bool {
	settings, _ := os.ReadFile("/etc/fuse.conf")
	for line := range strings.Lines(string(settings)) {
		setting, _, _ := strings.Cut(line, "#")
		if strings.TrimSpace(setting) == "user_allow_other" {
			return true
		}
	}
	return false
}

// probeMount mounts, answers the kernel's INIT, and tries passthrough on that connection.
func probeMount(r Request) ([]finding, error) {
	root, device, err := mountWhereRunWould()
	if err != nil {
		return nil, err
	}
	defer root.Remove()
	defer device.Close()
	defer func() { _ = mounts.Unmount(root.Path+trialName, true) }()
	server, err := fuse.NewServer(fuse.NewDefaultRawFileSystem(), fmt.Sprint("/dev/fd/", device.Fd()),
		&fuse.MountOptions{Logger: log.New(io.Discard, "", 0)})
	if err != nil {
		return nil, err
	}
	return []finding{tryPassthrough(server, r)}, nil
}

// trialName is the trial's mount point in its root directory.
const trialName = "/trial"

// mountWhereRunWould tries the places of `run` in turn, since AppArmor allows only some of them.
func mountWhereRunWould() (*layout.Root, *os.File, error) {
	var refusal error
	for places := layout.Places(layout.ToUser); ; {
		root, err := layout.MakeRoot(places, func(string) bool { return false })
		if err != nil {
			return nil, nil, cmp.Or(refusal, err)
		}
		var device *os.File
		point, err := layout.MakePoint(root.Path, trialName)
		if err == nil {
			device, _, err = mounts.Mount(point, mounts.Options{Source: point})
		}
		if err == nil {
			return root, device, nil
		}
		root.Remove()
		refusal = cmp.Or(errors.Unwrap(err), err) // The trial directory's name would only confuse.
		if !mounts.HelperRefused(err) {
			return nil, nil, refusal
		}
		places = root.Later
	}
}

func tryPassthrough(server *fuse.Server, r Request) finding {
	const topic, instead = "passthrough", ". Warm reads use the page cache, which is slower mainly for mapped files"
	kernel := server.KernelSettings()
	if kernel.Flags64()&fuse.CAP_PASSTHROUGH == 0 {
		return found(note, topic, fmt.Sprintf("the kernel (FUSE %d.%d) does not offer it, as Linux 6.9 can for root's :static mounts%s", kernel.Major, kernel.Minor, instead))
	}
	place := nearestDirectory(string(r.Cache.Dir))
	backing, err := namelessFile(place)
	if err != nil {
		return found(note, topic, fmt.Sprintf("the kernel offers it, but no file could be made in %s to try it: %v", place, err))
	}
	defer backing.Close()
	_, errno := server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(backing.Fd())})
	switch errno {
	case 0:
		return found(good, topic, "it works, so root's :static mounts read large cached files at the local disk's speed")
	case unix.EPERM:
		return found(note, topic, "the kernel offers it to root only"+instead)
	default:
		return found(note, topic, fmt.Sprintf("the kernel refuses it for files in %s (%v)%s", place, errno, instead)).
			rootsFix("choose a plain file system, not an overlay, with --cache-dir")
	}
}
