package sites

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

// unwrapped joins the lines of a report that is folded to a terminal's width.
func unwrapped(report string) string { return strings.Join(strings.Fields(report), " ") }

func TestAPrivateOrInMemoryCacheIsNamedWithABetterPlace(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		const read = `cat "$1/train/shard"`
		s.omits(s.run(read, s.Origin).Stderr, "Fix:")
		both := func(flag string, phrases ...string) {
			s.says(s.run(read, s.Origin, flag, "--cache-size=16M").Stderr, phrases...)
			s.says(unwrapped(s.Try("stagefs", "doctor", flag, s.Origin).Stdout), phrases...)
		}
		both("--cache-dir=/tmp/cache", "is in memory", "pass --cache-dir /")

		s.setenv("SLURM_JOB_ID=77")
		s.Must(unix.Mount(s.UserDir("containers/77/_var_tmp"), s.UserDir("private"), "", unix.MS_BIND, ""))
		both("--cache-dir="+s.Root+"/private/cache", "is private to this job", "pass --cache-dir /")

		s.setenv("SLURM_JOB_ID=")
		unnamed := s.As(0).Exec("unshare", "--mount", "sh", "-ec",
			`mount --bind private /tmp; stagefs run "$0" --cache-dir=/tmp/root -- true`, s.Origin)
		s.says(unnamed.Stderr, "/tmp is private to this job")
	})
}

// oldKernel runs a command as the plain user, without the system calls and the ambient
// capabilities that came after Linux 3.10.
func oldKernel(args []string) error {
	runtime.LockOSThread()
	const load, jump, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load},
		{Code: jump | unix.BPF_JGT, K: unix.SYS_FINIT_MODULE, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: jump | unix.BPF_JEQ, K: unix.SYS_PRCTL, Jf: 3},
		{Code: load, K: 16},
		{Code: jump | unix.BPF_JEQ, K: unix.PR_CAP_AMBIENT, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EINVAL)},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	path, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(node.User), syscall.Setuid(node.User)); err != nil {
		return err
	}
	return syscall.Exec(path, args, os.Environ())
}

func TestAJobIsCachedWithOnlyTheSystemCallsOfLinux310(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		job := func() {
			const script = `cd "$STAGEFS_ROOT$0/train"; stagefs prefetch shard >/dev/null; stagefs status >/dev/null
				cp shard "$TMPDIR/copy"; cat "$TMPDIR/copy"; echo saved >model.pt`
			result := s.Succeed(s.As(0).Child("old-kernel", "stagefs", "run", s.Origin, "--scratch=4M", "--", "sh", "-ec", script, s.Origin))
			s.is(result.Stdout, "data\n")
			s.says(result.Stderr, "cannot mount in place")
		}
		job()
		s.fetchesNothing("the second job", job)
		s.CheckHolds(s.Backing+"/train/model.pt", "saved\n")
		s.WaitForNoProcesses()
	})
}
