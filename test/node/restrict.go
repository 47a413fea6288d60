package node

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Restrict is a Child that runs a command as the plain user on a stand-in for a stricter node. A seccomp
// filter fails the calls that args[0] names: "namespaces", "binds", or "mounts" as under AppArmor.
var Restrict = Child{Name: "restrict", Main: restrict}

func restrict(args []string) error {
	runtime.LockOSThread()
	call, argument, flag := uint32(unix.SYS_CLONE), uint32(0), uint32(unix.CLONE_NEWUSER)
	if refused, ok := map[string]uint32{"mounts": unix.MS_SLAVE, "binds": unix.MS_BIND}[args[0]]; ok {
		call, argument, flag = unix.SYS_MOUNT, 3, refused
	}
	const load, jump, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load},
		{Code: jump | unix.BPF_JEQ, K: call, Jf: 3},
		{Code: load, K: 16 + 8*argument},
		{Code: jump | unix.BPF_JSET, K: flag, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	path, err := exec.LookPath(args[1])
	if err = errors.Join(err, syscall.Setgroups(nil), syscall.Setgid(User), syscall.Setuid(User)); err != nil {
		return err
	}
	return syscall.Exec(path, args[1:], os.Environ())
}
