package device

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// With this variable the test binary is a server, of the connection and the memory in descriptors 3 and 4.
const serverVariable = "DEVICE_TEST_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(serverVariable) == "" {
		os.Exit(m.Run())
	}
	fs := &testFS{RawFileSystem: fuse.NewDefaultRawFileSystem()}
	report := func(cause any) fuse.Status {
		fmt.Println("panic:", cause)
		return fuse.OK
	}
	var err error
	if fs.device, err = Open(3, 4, fs, &fuse.MountOptions{Logger: log.Default(), PanicHandler: report}); err != nil {
		log.Fatal(err)
	}
	fs.device.Serve()
	select {}
}

// testFS panics in every lookup and write, and dies in the first try of an unlink.
type testFS struct {
	fuse.RawFileSystem
	unused
	device *Device
}

// unused has the methods that no test here calls.
type unused interface {
	QuickRead(*fuse.ReadIn, []byte) (int, bool)
	QuickOpen(*fuse.OpenIn, *fuse.OpenOut) bool
	QuickRelease(*fuse.ReleaseIn) bool
	OpenAs(uint64) (OpenFile, bool)
}

func (*testFS) QuickLookup(*fuse.InHeader, string, *fuse.EntryOut) bool { panic("in the handler") }

func (*testFS) Write(<-chan struct{}, *fuse.WriteIn, []byte) (uint32, fuse.Status) {
	panic("in the handler")
}

func (*testFS) Writev(<-chan struct{}, *fuse.WriteIn, [][]byte) (uint32, fuse.Status) {
	panic("in the handler")
}

func (*testFS) WriteLost(node uint64) { fmt.Println("lost a write to", node) }

func (fs *testFS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	memo := fs.device.Memo(in.Unique)
	if !fs.device.Repeated(in.Unique) && len(memo.Load()) == 0 {
		memo.Store([]byte(name))
		os.Exit(0)
	}
	if string(memo.Load()) != name {
		return fuse.ENOENT
	}
	return fuse.OK
}

// testKernel is the other end of a connection. Like /dev/fuse, the socket keeps messages apart.
type testKernel struct {
	t                    *testing.T
	ours, theirs, memory *os.File
	unique               uint64
}

func (k *testKernel) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

func newKernel(t *testing.T) *testKernel {
	k := &testKernel{t: t}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	k.must(errors.Join(err, unix.SetNonblock(pair[0], true)))
	memory, err := unix.MemfdCreate("requests", unix.MFD_CLOEXEC)
	k.must(err)
	k.ours, k.theirs = os.NewFile(uintptr(pair[0]), "kernel"), os.NewFile(uintptr(pair[1]), "connection")
	k.memory = os.NewFile(uintptr(memory), "requests")
	k.must(k.ours.SetDeadline(time.Now().Add(time.Minute)))
	k.send(opInit, bodyOf(&fuse.InitIn{Major: 7, Minor: 27}))
	return k
}

func bodyOf[In any](in *In) []byte { return bytesOf(in)[unsafe.Sizeof(fuse.InHeader{}):] }

func (k *testKernel) send(opcode uint32, body []byte) {
	k.unique += 2
	header := fuse.InHeader{Opcode: opcode, Unique: k.unique, NodeId: 5}
	header.Length = uint32(len(bytesOf(&header)) + len(body))
	_, err := k.ours.Write(slices.Concat(bytesOf(&header), body))
	k.must(err)
}

// expectReply waits for the reply to the last request.
func (k *testKernel) expectReply(want fuse.Status) {
	k.t.Helper()
	var reply fuse.OutHeader
	for reply.Unique != k.unique {
		_, err := k.ours.Read(bytesOf(&reply))
		k.must(err)
	}
	if got := fuse.Status(-reply.Status); got != want {
		k.t.Fatalf("the reply is %v, not %v", got, want)
	}
}

// startServer returns the server, and what it will have printed once it has been waited for.
func (k *testKernel) startServer() (*exec.Cmd, *strings.Builder) {
	var output strings.Builder
	server := exec.Command(os.Args[0])
	server.Env = append(os.Environ(), serverVariable+"=1")
	server.ExtraFiles = []*os.File{k.theirs, k.memory}
	server.Stdout, server.Stderr = &output, &output
	k.must(server.Start())
	k.t.Cleanup(func() { _ = server.Process.Kill() })
	return server, &output
}

func TestAPanicEndsTheServerAndItsSuccessorFailsTheRequest(t *testing.T) {
	requests := map[uint32][]byte{opLookup: []byte("name\x00"), opWrite: append(bodyOf(&fuse.WriteIn{Size: 1}), 'x')}
	for opcode, body := range requests {
		k := newKernel(t)
		k.send(opcode, body)
		first, said := k.startServer()
		if err := first.Wait(); err == nil || said.String() != "panic: in the handler\n" {
			t.Fatalf("the first server ended with %v: %s", err, said)
		}
		second, said := k.startServer()
		k.expectReply(fuse.EIO)
		k.send(opReadlink, nil)
		k.expectReply(fuse.ENOSYS)
		k.must(second.Process.Kill())
		_ = second.Wait()
		if told := said.String() == "lost a write to 5\n"; told != (opcode == opWrite) {
			t.Errorf("after opcode %d the second server said %q", opcode, said)
		}
	}
}

func TestAMemoStaysWithItsRequestAndNoLonger(t *testing.T) {
	k := newKernel(t)
	k.send(opUnlink, []byte("first\x00"))
	server, _ := k.startServer()
	k.must(server.Wait())
	server, _ = k.startServer()
	k.expectReply(fuse.OK)
	k.send(opUnlink, []byte("second\x00"))
	k.must(server.Wait())
	k.startServer()
	k.expectReply(fuse.OK)
}
