package rpc

import (
	"os"

	"golang.org/x/sys/unix"
)

// MaxDescriptors is how many descriptors one message may bring.
const MaxDescriptors = 8

// Descriptors are the open files that travel with a message that embeds them. The sender keeps its
// own, which must stay open until the send returns. The receiver must close its duplicates.
//
// The kernel drops those for which the receiver has no free number, and refuses them if the user has
// too many in transit. The message then arrives with fewer than Sent. If the send was late, Sent is zero.
type Descriptors struct {
	Sent int

	fds   []int
	files []*os.File // keeps the sender's files from being collected
}

// FDs attaches bare descriptors to a message.
func FDs(fds ...int) Descriptors { return Descriptors{Sent: len(fds), fds: fds} }

// Files attaches files to a message.
func Files(files ...*os.File) Descriptors {
	d := Descriptors{Sent: len(files), files: files}
	for _, file := range files {
		d.fds = append(d.fds, int(file.Fd()))
	}
	return d
}

// TakeFDs gives the caller the descriptors that have arrived.
func (d *Descriptors) TakeFDs() []int {
	fds := d.fds
	d.fds = nil
	return fds
}

// TakeFiles is TakeFDs for a caller that wants files.
func (d *Descriptors) TakeFiles() (files []*os.File) {
	for _, fd := range d.TakeFDs() {
		files = append(files, os.NewFile(uintptr(fd), "received descriptor"))
	}
	return files
}

func (d *Descriptors) descriptors() *Descriptors { return d }

// descriptorsOf returns nil for a message that embeds no Descriptors.
func descriptorsOf[T any](message *T) *Descriptors {
	if carrier, ok := any(message).(interface{ descriptors() *Descriptors }); ok {
		return carrier.descriptors()
	}
	return nil
}

// CloseFDs closes descriptors that nothing was written to.
func CloseFDs(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// ReceiveDescriptor takes the one descriptor that is waiting in a socket that speaks no protocol, as
// fusermount3's does. It uses bare descriptors only, so a thread with a table of its own may call it.
func ReceiveDescriptor(socket int) (int, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return -1, err
	}
	fds := parseRights(rights[:n])
	if len(fds) == 0 {
		return -1, unix.EMFILE // The kernel drops a descriptor for which there is no number.
	}
	CloseFDs(fds[1:])
	return fds[0], nil
}

func parseRights(rights []byte) (all []int) {
	parts, _ := unix.ParseSocketControlMessage(rights)
	for i := range parts {
		fds, _ := unix.ParseUnixRights(&parts[i])
		all = append(all, fds...)
	}
	return all
}
