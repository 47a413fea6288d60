package histories

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// An actor is one process of a history. It makes the calls that arrive on its socket.
type actor struct {
	Socket    string
	Root      string // the history's directory, as this actor's node sees it
	BlockSize int
	Slots     [slotCount]int // descriptors, or noDescriptor
}

const noDescriptor = -1

func (a actor) encode() string {
	text, _ := json.Marshal(a) // Strings and numbers always encode.
	return string(text)
}

// actorMain takes an encoded actor, and introduces itself on the socket with its process id.
func actorMain(args []string) error {
	var a actor
	if err := json.Unmarshal([]byte(args[0]), &a); err != nil {
		return err
	}
	conn, err := net.Dial("unix", a.Socket)
	if err != nil {
		return err
	}
	calls, results := json.NewDecoder(conn), json.NewEncoder(conn)
	if err := results.Encode(os.Getpid()); err != nil {
		return err
	}
	for {
		var c call
		if err := calls.Decode(&c); err != nil {
			return err
		}
		if c.Op == opExit {
			return nil
		}
		var reply result
		reply.Value, err = a.perform(c)
		if err != nil && !errors.As(err, &reply.Errno) {
			return fmt.Errorf("%v: %w", c, err)
		}
		if err := results.Encode(reply); err != nil {
			return err
		}
	}
}

func (a *actor) perform(c call) (value string, err error) {
	fd := a.Slots[c.Slot]
	name, newName := a.resolve(c.Path), a.resolve(c.NewPath)
	offset, length := int64(c.Offset*a.BlockSize), int64(c.Length*a.BlockSize)
	switch c.Op {
	case opStart:
		if err = unix.Chdir(a.Root + firstDirectory); errors.Is(err, unix.ENOENT) {
			err = unix.Chdir(a.Root)
		}
	case opFork:
		err = a.fork()
	case opOpen:
		a.Slots[c.Slot], err = unix.Open(name, openFlags[c.Mode]|unix.O_CLOEXEC, 0o644)
	case opDup:
		a.Slots[c.NewSlot], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	case opClose:
		a.Slots[c.Slot] = noDescriptor
		err = unix.Close(fd)
	case opWrite:
		err = a.writeAll(c.Data, func(data []byte, _ int64) (int, error) { return unix.Write(fd, data) })
	case opPwrite:
		err = a.writeAll(c.Data, func(data []byte, done int64) (int, error) { return unix.Pwrite(fd, data, offset+done) })
	case opFtruncate:
		err = unix.Ftruncate(fd, length)
	case opFsync:
		err = unix.Fsync(fd)
	case opPread:
		return a.read(fd, offset, length)
	case opFlock:
		err = unix.Flock(fd, flockOperations[c.Lock]|unix.LOCK_NB)
	case opFcntl:
		err = unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: recordLockTypes[c.Lock]})
	case opCat:
		return a.cat(name)
	case opStat:
		return a.size(name)
	case opTruncate:
		err = unix.Truncate(name, length)
	case opRename, opMoveDir:
		err = unix.Rename(name, newName)
	case opRemove:
		err = unix.Unlink(name)
	case opList:
		return list(name)
	case opChdir:
		err = unix.Chdir(name)
	case opMkdir:
		err = unix.Mkdir(name, 0o755)
	default:
		err = errors.New("an actor cannot make this call")
	}
	return "", err
}

var (
	flockOperations = map[lockKind]int{unlocked: unix.LOCK_UN, shared: unix.LOCK_SH, exclusive: unix.LOCK_EX}
	recordLockTypes = map[lockKind]int16{unlocked: unix.F_UNLCK, shared: unix.F_RDLCK, exclusive: unix.F_WRLCK}
)

func (a *actor) resolve(name string) string {
	if path.IsAbs(name) {
		return a.Root + name
	}
	return name
}

// fork starts a child with the same working directory and open files, as a shell or subprocess.Popen does.
func (a *actor) fork() error {
	child := *a
	files := []uintptr{0, 1, 2}
	for slot, fd := range a.Slots {
		if fd != noDescriptor {
			child.Slots[slot] = len(files)
			files = append(files, uintptr(fd))
		}
	}
	// An actor that was itself forked has descriptors that would otherwise reach the child twice.
	for _, fd := range files[3:] {
		unix.CloseOnExec(int(fd))
	}
	_, err := syscall.ForkExec("/proc/self/exe", []string{os.Args[0], child.encode()}, &syscall.ProcAttr{Files: files})
	return err
}

func (a *actor) writeAll(blocks string, write func(data []byte, done int64) (int, error)) error {
	data := expandBlocks(blocks, a.BlockSize)
	for done := 0; done < len(data); {
		count, err := write(data[done:], int64(done))
		if err != nil {
			return err
		}
		done += count
	}
	return nil
}

// read returns what one pread gives, since two might rightly give two versions. An error in the middle
// of a read only makes it short, so a second one finds out whether that was the end of the file.
func (a *actor) read(fd int, offset, length int64) (string, error) {
	data := make([]byte, length)
	count, err := unix.Pread(fd, data, offset)
	if err == nil && count > 0 && count < len(data) {
		_, err = unix.Pread(fd, make([]byte, 1), offset+int64(count))
	}
	if err != nil {
		return "", err
	}
	return describeBlocks(data[:count], a.BlockSize), nil
}

func (a *actor) cat(name string) (string, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return "", err
	}
	return describeBlocks(data, a.BlockSize), nil
}

func (a *actor) size(name string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(name, &stat); err != nil {
		return "", err
	}
	return fmt.Sprint(float64(stat.Size) / float64(a.BlockSize)), nil
}

// list names a directory's files, without what killed saves have left.
func list(directory string) (string, error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return "", err
	}
	var names []string
	for _, entry := range slices.DeleteFunc(entries, os.DirEntry.IsDir) {
		if !strings.HasSuffix(entry.Name(), partialSuffix) {
			names = append(names, entry.Name())
		}
	}
	return strings.Join(names, " "), nil
}
