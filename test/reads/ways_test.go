package reads

import (
	"bytes"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestEveryWayOfReadingGivesTheRightBytesColdAndWarm(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		const size = 4*MiB + 4097
		ways := map[string]func(path string) []byte{
			"mmap": func(path string) []byte { return n.Map(n.Open(path, os.O_RDONLY), unix.PROT_READ) },
			"direct": func(path string) []byte {
				return []byte(n.Exec("dd", "if="+path, "iflag=direct", "bs=192k", "status=none").Stdout)
			},
			"copy": func(path string) []byte {
				n.Exec("cp", path, n.Root+"/copy")
				return n.Read(n.Root + "/copy")
			},
			"sendfile": func(path string) []byte { return []byte(n.Exec("busybox", "cat", path).Stdout) },
			"backwards": func(path string) []byte {
				file, data := n.Open(path, os.O_RDONLY), make([]byte, size)
				for end := size; end > 0; end -= 300_001 {
					start := max(0, end-300_001)
					_, err := file.ReadAt(data[start:end], int64(start))
					n.Must(err)
				}
				_, err := file.ReadAt(make([]byte, 1), size)
				if err != io.EOF {
					t.Errorf("a read at the end gave %v", err)
				}
				return data
			},
		}
		n.Need("busybox")
		data := node.Random(size)
		for name := range ways {
			n.PutBytes(name, data)
		}
		n.Mount(flags...)
		for _, pass := range []string{"cold", "warm"} {
			for name, read := range ways {
				if !bytes.Equal(read(n.Path(name)), data) {
					t.Errorf("%s, %s: wrong bytes", name, pass)
				}
				n.Check(name)
			}
		}
	})
}

// From Linux 6.5, sendfile ends at the size that the kernel has, and asks for no attributes first.
func TestSendfileGivesAllOfAFileWhoseNewSizeOnlyItsOpenFinds(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("busybox")
		changes := map[string]struct{ script, want string }{
			"longer":   {"echo newer >$1", "newer\n"},
			"shorter":  {"echo n >$1", "n\n"},
			"replaced": {"echo replaced >next; mv next $1", "replaced\n"},
		}
		for name := range changes {
			n.PutBytes(name, []byte("old\n"))
		}
		n.Mount("--ttl=1h")
		for name, change := range changes {
			n.Stat(n.Path(name))
			n.Sh(n.Backing, change.script, name)
			if got := n.Exec("busybox", "cat", n.Path(name)).Stdout; got != change.want {
				t.Errorf("%s: got %q, want %q", name, got, change.want)
			}
		}
	})
}

func TestProgramsRunFromTheMount(t *testing.T) {
	eachReadPath(t, func(t *testing.T, n *node.Node, flags ...string) {
		n.Sh(n.Backing, `cp /bin/echo echo; cp /bin/echo large; truncate -s 5M large
			printf '#!/bin/sh\necho $1\n' > script; cp script text; chmod +x script`)
		n.Touched()
		n.Mount(flags...)
		for range 2 {
			if got := n.Sh(n.Mnt, "./echo a; ./large b; ./script c"); got != "a\nb\nc\n" {
				t.Errorf("the programs printed %q", got)
			}
		}
		if got := n.Sh(n.Mnt, "./text 2>&1 || true"); !strings.Contains(got, "Permission denied") {
			t.Errorf("a file without an execute bit gave %q", got)
		}
	})
}
