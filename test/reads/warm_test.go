package reads

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestWarmReadsSkipTheOriginAcrossRemounts(t *testing.T) {
	eachReadPath(t, func(_ *testing.T, n *node.Node, flags ...string) {
		names := append(n.Dataset("large", 2, 4*MiB+123), n.Dataset("small", 3, 5000)...)
		n.Mount(flags...).Check(names...)
		checkWarm(n, names...)
		remount(n, flags...)
		checkWarm(n, names...)
	})
}

func TestAPlainUserGetsTheSameCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Dataset("train", 3, 4*MiB+123)
		user := n.As(node.User).Mount()
		want := n.Sh(n.Backing, "cksum train/*")
		read := func() {
			if got := user.Sh(n.Mnt, "cksum train/*"); got != want {
				t.Fatalf("read\n%swant\n%s", got, want)
			}
		}
		read()
		remount(user)
		if fetched := n.Fetched(read); fetched != 0 {
			t.Errorf("%d bytes were fetched again", fetched)
		}
		if n.As(node.OtherUser).Try("ls", n.Mnt).Code == 0 {
			t.Error("another user entered the mount")
		}
	})
}

func TestTwoMountsShareOneCache(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		names := n.Dataset("train", 3, 4*MiB)
		n.Mount()
		second := n.At("second").Mount("--read-only")
		n.Check(names...)
		checkWarm(second, names...)
		n.Unmount()
		checkWarm(second, names...)
	})
}

func TestAMountOfASubfolderSharesItsParentsEntries(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		data := n.Put("sets/train/shard", 2*MiB)
		n.Mount().Check("sets/train/shard")
		inner := n.At("inner")
		inner.Origin += "/sets"
		inner.Mount()
		fetched := n.Fetched(func() {
			if !bytes.Equal(n.Read(inner.Path("train/shard")), data) {
				t.Error("wrong bytes")
			}
		})
		if fetched != 0 {
			t.Errorf("%d bytes were fetched again", fetched)
		}
	})
}

func TestEightReadersFetchAFileOnce(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const size = 24 * MiB
		data := n.Put("shard", size)
		n.Network(node.Net{"rtt_us": 1000, "stream_mbs": 100})
		n.Mount()
		fetched := n.Fetched(func() {
			n.Together(8, func(int) error {
				got, err := os.ReadFile(n.Path("shard"))
				if err == nil && !bytes.Equal(got, data) {
					return fmt.Errorf("wrong bytes")
				}
				return err
			})
		})
		if fetched > size*11/10 {
			t.Errorf("the origin sent %d bytes of %d, and the daemon asked for %d", fetched, size, n.MountStatus().FetchedBytes)
		}
	})
}

func TestALookAtAHeaderCopiesLittle(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Sh(n.Backing, "truncate -s 64M a.bam b.bam c.bam d.bam")
		n.Touched()
		n.Mount()
		fetched := n.Fetched(func() {
			n.Sh(n.Mnt, "head -qc4096 *.bam >/dev/null")
			waitForQuiet(n)
		})
		if fetched > 4*4*MiB {
			t.Errorf("%d MiB were fetched for four headers", fetched/MiB)
		}
	})
}

func TestAFileThatIsReadAllOverIsCompletedInTheBackground(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Put("shard", 32*MiB)
		n.Mount()
		file := n.Open(n.Path("shard"), os.O_RDONLY)
		for _, chunk := range rand.New(rand.NewPCG(1, 1)).Perm(32)[:16] {
			_, err := file.ReadAt(make([]byte, 4096), int64(chunk)*MiB+8192)
			n.Must(err)
		}
		n.Eventually("the rest is fetched", func() bool { return n.StatusOf(n.Path("shard")).Path.CachedBytes >= 32*MiB })
		checkWarm(n, "shard")
	})
}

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

func TestABadSetupIsRefusedByNameAndLeavesNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for cause, args := range map[string][]string{
			"no-such-origin": {n.Root + "/no-such-origin", n.Mnt},
			"no-such-point":  {n.Origin, n.Root + "/no-such-point"},
			"--cache-size":   {n.Origin, n.Mnt, "--cache-size=lots"},
			"--ttl":          {n.Origin, n.Mnt, "--ttl=soon"},
			"tmpfs":          {n.Origin, n.Mnt, "--cache-dir=/run/cache"},
			"origin/cache":   {n.Origin, n.Mnt, "--cache-dir=" + n.Origin + "/cache"},
		} {
			result := n.Try("stagefs", append([]string{"mount"}, args...)...)
			if result.Code == 0 || !strings.Contains(result.Stderr, cause) {
				t.Errorf("%q: want a refusal that names %s, got %+v", args, cause, result)
			}
		}
		if node.Mounted(n.Mnt) || len(n.List(n.Backing)) > 0 {
			t.Errorf("a mount or %q in the origin is left", n.List(n.Backing))
		}
		n.WaitForNoProcesses()
	})
}
