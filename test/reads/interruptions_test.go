package reads

import (
	"bytes"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAFailedCopyIsAnErrorNotAShortFile(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		contents := map[string][]byte{"large": n.Put("large", 6*MiB), "small": n.Put("small", 600*KiB)}
		n.Mount(flags...)
		for name, data := range contents {
			n.Network(node.Net{"read_errno": int(unix.EIO), "fail_at": len(data) / 2})
			got, err := os.ReadFile(n.Path(name))
			n.Fails("reading "+name, err, unix.EIO)
			if !bytes.HasPrefix(data, got) {
				t.Errorf("%s: wrong bytes came before the error", name)
			}
			n.Network(node.Net{"read_errno": 0})
			n.Check(name)
		}
	})
}

func TestPowerLossLeavesNoWrongBytesInTheCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.LoopDisk(128)
		durable := append(n.Dataset("a", 2, 3*MiB), n.Dataset("b", 20, 10*KiB)...)
		var rounds [][]string
		for _, directory := range []string{"c", "d", "e"} {
			rounds = append(rounds, append(n.Dataset(directory, 2, 3*MiB), n.Dataset(directory+"/small", 20, 10*KiB)...))
		}
		n.Mount().Check(durable...)
		n.Remount()
		for i, names := range rounds {
			n.Check(names...)
			time.Sleep(time.Duration(i*i) * 600 * time.Millisecond) // Cut before, around and after the index is written.
			n.Sh(n.Disk, "echo > commit; sync commit")              // The journal has the files, but maybe not their data.
			n.CutDiskPower()
			n.KillAll(node.Processes())
			n.Must(unix.Unmount(n.Mnt, unix.MNT_DETACH))
			n.RestoreDiskPower()
			n.Mount().Check(names...)
			n.CheckWarm(durable...)
		}
	})
}

func TestReadersThatGetSignalsSeeNoError(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("python3")
		n.Dataset("train", 2, 4*MiB)
		n.Dataset("train/small", 20, 10*KiB)
		n.Network(node.Net{"rtt_us": 3000, "stream_mbs": 50})
		n.Mount()
		// Through ctypes, because Python's own calls hide EINTR.
		const script = `
import ctypes, glob, os, signal, zlib
libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(100000)
def call(result: int) -> int:
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
for name in sorted(glob.glob("**/*.arrow", recursive=True)):
    fd, crc = call(libc.open(name.encode(), 0)), 0
    while count := call(libc.read(fd, buffer, len(buffer))):
        crc = zlib.crc32(buffer[:count], crc)
    call(libc.close(fd))
    print(name, crc)
signal.setitimer(signal.ITIMER_REAL, 0)
`
		if got, want := n.Sh(n.Mnt, `python3 -c "$1"`, script), n.Sh(n.Backing, `python3 -c "$1"`, script); got != want || want == "" {
			t.Errorf("read\n%swant\n%s", got, want)
		}
	})
}

func TestAKilledReaderDoesNotFailAnotherOnTheSameFetch(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 3*MiB)
		n.Network(node.Net{"stream_mbs": 2})
		n.Mount()
		second := n.At("second").Mount()
		victim := n.Command("cat", n.Path("shard"))
		n.Must(victim.Start())
		n.Eventually("the fetch starts", func() bool { return n.Network(nil)["read"] > 0 })
		read := make(chan error, 1)
		go func() { read <- second.Verify("shard") }()
		n.Eventually("the second reader joins it", func() bool { return len(read) > 0 || second.MountStatus().OpenFiles > 0 })
		n.Must(victim.Process.Kill())
		n.Must(<-read)
		n.Check("shard")
	})
}
