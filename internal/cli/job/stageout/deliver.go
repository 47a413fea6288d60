package stageout

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func (m *Mirror) carryOut(t task, local *snapshot) {
	defer m.release(t)
	err := m.deliver(t, local)
	if errors.Is(err, unix.ENOENT) { // Someone has removed a directory from the destination.
		m.destination.doubtDirectories(filepath.Dir(t.path))
		err = m.deliver(t, local)
	}
	m.conclude(t.path, err)
}

func (m *Mirror) deliver(t task, local *snapshot) error {
	if m.ctx.Err() != nil {
		return context.Cause(m.ctx)
	}
	modeOf := func(name string) uint32 { return local.entries[name].permissions() }
	if t.version.isDirectory() {
		return m.destination.makeDirectory(t.path, modeOf)
	}
	if err := m.destination.makeDirectory(filepath.Dir(t.path), modeOf); err != nil {
		return err
	}
	var checksum uint64
	var err error
	if t.version.isLink() {
		err = m.deliverLink(t)
	} else {
		checksum, err = m.deliverFile(t)
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.delivered[t.path] = delivery{version: t.version, checksum: checksum, certain: t.certain}
	return nil
}

// deliverLink points a link that spells out the local directory at the destination instead.
func (m *Mirror) deliverLink(t task) error {
	target, err := os.Readlink(filepath.Join(m.config.Local, t.path))
	if err != nil {
		return errChanged
	}
	rest, inside := strings.CutPrefix(target+"/", m.config.Seen+"/")
	if inside {
		target = filepath.Join(m.config.Destination, rest)
	}
	return m.destination.putLink(t.path, target, t.version)
}

func (m *Mirror) deliverFile(t task) (checksum uint64, err error) {
	source := filepath.Join(m.config.Local, t.path)
	checksum, reused := m.reuseEarlier(t, source)
	if reused {
		return checksum, nil
	}
	err = m.destination.putFile(t.path, t.version, func(out io.Writer) (err error) {
		checksum, err = readVersion(m.ctx, source, t.version, out)
		return err
	})
	return checksum, err
}

// reuseEarlier saves sending a file again that was only renamed, or given another mode or time.
// It compares the content, because inode numbers are reused and times can be set.
func (m *Mirror) reuseEarlier(t task, source string) (checksum uint64, reused bool) {
	m.mu.Lock()
	earlier, found := m.delivered[t.earlier]
	m.mu.Unlock()
	if !found || !earlier.version.isRegular() || earlier.version.size != t.version.size {
		return 0, false
	}
	checksum, err := readVersion(m.ctx, source, t.version, progressWriter{m.destination})
	if err != nil || checksum != earlier.checksum {
		return 0, false
	}
	if intact, _ := m.destination.holds(t.earlier, earlier.version); !intact {
		return 0, false
	}
	if t.earlier != t.path {
		if err := unix.Rename(m.destination.path(t.earlier), m.destination.path(t.path)); err != nil {
			return 0, false
		}
		earlier.certain = false
		m.mu.Lock()
		delete(m.delivered, t.earlier)
		m.delivered[t.path] = earlier
		m.mu.Unlock()
	}
	return checksum, setAttributes(m.destination.path(t.path), t.version) == nil
}

// progressWriter discards its data. It keeps the reading of a large file from passing for a stall.
type progressWriter struct{ destination *destination }

func (w progressWriter) Write(data []byte) (int, error) {
	w.destination.noteProgress()
	return len(data), nil
}
