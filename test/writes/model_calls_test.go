package writes

import (
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

var (
	offsets   = rapid.SampledFrom([]int{0, 1, 4095, 4096, 5000, 200 * KiB, MiB - 1, MiB + 7, 1400 * KiB})
	lengths   = rapid.SampledFrom([]int{1, 100, 4096, 9000, 200 * KiB, 1100 * KiB})
	modes     = rapid.SampledFrom([]uint32{0o777, 0o755, 0o770, 0o700, 0o2777, 0o1777, 0o6777})
	userModes = rapid.OneOf(modes, rapid.SampledFrom([]uint32{0o666, 0o644, 0o444, 0o222, 0o711, 0o060, 0}))
	slots     = rapid.IntRange(0, len(side{}.handles)-1)
	openFlags = rapid.SampledFrom([]int{
		unix.O_RDONLY, unix.O_RDWR, unix.O_WRONLY | unix.O_APPEND, unix.O_RDWR | unix.O_TRUNC, unix.O_RDONLY | unix.O_CREAT,
		unix.O_RDWR | unix.O_CREAT, unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC, unix.O_RDWR | unix.O_CREAT | unix.O_EXCL,
		unix.O_RDWR | unix.O_CREAT | unix.O_APPEND,
	})
)

func (m *model) name(t *rapid.T) string { return rapid.SampledFrom(m.names).Draw(t, "name") }

func (m *model) mode(t *rapid.T) uint32 {
	if len(m.users) > 0 {
		return userModes.Draw(t, "mode")
	}
	return modes.Draw(t, "mode")
}

// calls is every step that the model can take.
func (m *model) calls() map[string]func(*rapid.T) {
	calls := map[string]func(*rapid.T){"open": m.open, "open again": m.open, "compare": m.compare}
	maps.Copy(calls, m.pathCalls())
	maps.Copy(calls, m.handleCalls())
	return calls
}

func (m *model) open(t *rapid.T) {
	name, flags, slot, mode := m.name(t), openFlags.Draw(t, "flags"), slots.Draw(t, "slot"), m.mode(t)
	m.both(t, fmt.Sprintf("open(%s, %#o, %#o) as %d", name, flags, mode, slot), func(s *side) (string, error) {
		if err := s.close(slot); err != nil {
			return "at the close", err
		}
		fd, err := unix.Open(s.path(name), flags|unix.O_NONBLOCK|unix.O_CLOEXEC, mode)
		s.handles[slot] = fd
		return "", err
	})
}

func (m *model) pathCalls() map[string]func(*rapid.T) {
	change := func(t *rapid.T, what string, call func(path string) error) {
		name := m.name(t)
		m.both(t, what+" "+name, func(s *side) (string, error) { return "", call(s.path(name)) })
	}
	look := func(what string, call func(path string) (string, error)) func(*rapid.T) {
		return func(t *rapid.T) {
			name := m.name(t)
			m.both(t, what+" "+name, func(s *side) (string, error) { return call(s.path(name)) })
		}
	}
	pair := func(what string, call func(from, to string) error) func(*rapid.T) {
		return func(t *rapid.T) {
			from, to := m.name(t), m.name(t)
			m.both(t, what+" "+from+" "+to, func(s *side) (string, error) { return "", call(s.path(from), s.path(to)) })
		}
	}
	calls := map[string]func(*rapid.T){
		"rename": pair("rename", unix.Rename),
		"link":   pair("link", unix.Link),
		"unlink": func(t *rapid.T) { change(t, "unlink", unix.Unlink) },
		"rmdir":  func(t *rapid.T) { change(t, "rmdir", unix.Rmdir) },
		"mkdir":  func(t *rapid.T) { change(t, "mkdir", func(path string) error { return unix.Mkdir(path, 0o777) }) },
		"symlink": func(t *rapid.T) {
			target := m.name(t)
			change(t, "symlink "+target, func(path string) error { return unix.Symlink(target, path) })
		},
		"chmod": func(t *rapid.T) {
			mode := m.mode(t)
			change(t, fmt.Sprintf("chmod %#o", mode), func(path string) error { return unix.Chmod(path, mode) })
		},
		"truncate": func(t *rapid.T) {
			size := offsets.Draw(t, "size")
			change(t, fmt.Sprint("truncate to ", size), func(path string) error { return unix.Truncate(path, int64(size)) })
		},
		"utimes": look("utimes", func(path string) (string, error) {
			var stat unix.Stat_t
			if err := unix.Utimes(path, []unix.Timeval{{Sec: 1}, {Sec: 2}}); err != nil {
				return "", err
			}
			err := unix.Stat(path, &stat)
			return fmt.Sprint(stat.Mtim), err
		}),
		"lstat": look("lstat", func(path string) (string, error) {
			var stat unix.Stat_t
			err := unix.Lstat(path, &stat)
			return attributes(&stat), err
		}),
		"list": look("list", func(path string) (string, error) {
			fd, err := unix.Open(path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				return "", err
			}
			directory := os.NewFile(uintptr(fd), "directory")
			defer directory.Close()
			names, err := directory.Readdirnames(0)
			slices.Sort(names)
			return fmt.Sprint(names), err
		}),
	}
	if len(m.users) > 0 {
		calls["touch"] = func(t *rapid.T) { change(t, "touch", func(path string) error { return unix.Utimes(path, nil) }) }
		calls["access"] = func(t *rapid.T) {
			mask := rapid.Uint32Range(0, 7).Draw(t, "mask")
			change(t, fmt.Sprint("access ", mask), func(path string) error { return unix.Access(path, mask) })
		}
		calls["chown"] = func(t *rapid.T) {
			uid, gid := rapid.SampledFrom([]int{-1, 1001, 1002}).Draw(t, "uid"), rapid.SampledFrom([]int{2001, 2002, 2003}).Draw(t, "gid")
			change(t, fmt.Sprint("chown ", uid, gid), func(path string) error { return unix.Lchown(path, uid, gid) })
		}
	}
	return calls
}

func (m *model) handleCalls() map[string]func(*rapid.T) {
	calls := map[string]func(*rapid.T){
		"close": func(t *rapid.T) {
			slot := slots.Draw(t, "slot")
			m.both(t, fmt.Sprint("close ", slot), func(s *side) (string, error) { return "", s.close(slot) })
		},
	}
	for what, call := range map[string]func(fd, offset, length int) (string, error){
		"read": readAt,
		"read without pages": func(fd, offset, length int) (string, error) {
			_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
			return readAt(fd, offset, length)
		},
		"write": func(fd, offset, length int) (string, error) {
			count, err := unix.Pwrite(fd, sampleBytes[777:][:length], int64(offset))
			return fmt.Sprint(count), err
		},
		"write mapped": writeMapped,
		"ftruncate":    func(fd, offset, _ int) (string, error) { return "", unix.Ftruncate(fd, int64(offset)) },
		"fallocate": func(fd, offset, length int) (string, error) {
			return "", unix.Fallocate(fd, 0, int64(offset), int64(length))
		},
		"fstat": func(fd, _, _ int) (string, error) {
			var stat unix.Stat_t
			err := unix.Fstat(fd, &stat)
			return attributes(&stat), err
		},
	} {
		calls[what] = func(t *rapid.T) {
			open := m.plain.openFiles()
			if len(open) == 0 {
				m.open(t)
				return
			}
			slot, offset, length := rapid.SampledFrom(open).Draw(t, "slot"), offsets.Draw(t, "offset"), lengths.Draw(t, "length")
			m.both(t, fmt.Sprintf("%s %d, %d bytes at %d", what, slot, length, offset), func(s *side) (string, error) {
				return call(s.handles[slot], offset, length)
			})
		}
	}
	return calls
}

func readAt(fd, offset, length int) (string, error) {
	data := make([]byte, length)
	count, err := unix.Pread(fd, data, int64(offset))
	return fmt.Sprint(count, crc32.ChecksumIEEE(data)), err
}

func writeMapped(fd, offset, length int) (string, error) {
	size, err := unix.Seek(fd, 0, unix.SEEK_END)
	if err != nil || int64(offset) >= size {
		return "past the end", err
	}
	shared, err := unix.Mmap(fd, 0, int(size), unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return "", err
	}
	copy(shared[offset:], sampleBytes[333:][:length])
	return "", unix.Munmap(shared)
}
