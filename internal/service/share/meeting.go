package share

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	keySize = 32
	// seedRanks is how many of the lowest ranks leave their address. Gossip tells of the rest.
	seedRanks = 8
	// abandonedAfter is when a directory is taken for that of a job that was killed outright.
	abandonedAfter = 7 * 24 * time.Hour

	jobPrefix  = "job-"
	seedPrefix = "rank-"
)

// meeting is the directory in which a job's members find its key and each other.
type meeting struct{ dir string }

func meetingOf(parent, job string) meeting {
	hash := sha256.Sum256([]byte(job))
	return meeting{filepath.Join(parent, jobPrefix+hex.EncodeToString(hash[:12]))}
}

// enter makes the directory and the key unless another member has, and returns the key.
func (m meeting) enter() ([]byte, error) {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return nil, err
	}
	info, err := os.Lstat(m.dir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() || !isOurs(info) || info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("%q is not a directory that only this user can enter", m.dir)
	}
	path := filepath.Join(m.dir, "key")
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key = make([]byte, keySize)
		_, _ = rand.Read(key)
		// Unlike a rename, a link fails if another member was first, also on NFS.
		err = m.publish(path, key, os.Link)
	}
	if errors.Is(err, fs.ErrExist) {
		key, err = os.ReadFile(path)
	}
	if err == nil && len(key) != keySize {
		err = fmt.Errorf("%q is damaged", path)
	}
	return key, err
}

func isOurs(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// publish makes a file appear whole.
func (m meeting) publish(path string, content []byte, place func(from, to string) error) error {
	temp := filepath.Join(m.dir, "."+rand.Text())
	defer func() { _ = os.Remove(temp) }()
	if err := os.WriteFile(temp, content, 0o600); err != nil {
		return err
	}
	return place(temp, path)
}

func (m meeting) seedFile(rank int) string {
	return filepath.Join(m.dir, seedPrefix+strconv.Itoa(rank))
}

// announce leaves a member's gossip address, if its rank is one that does.
func (m meeting) announce(rank int, address string) error {
	if rank >= seedRanks {
		return nil
	}
	return m.publish(m.seedFile(rank), []byte(address), os.Rename)
}

// seeds returns the addresses that members have left, by rank.
func (m meeting) seeds() map[int]string {
	found := map[int]string{}
	entries, _ := os.ReadDir(m.dir)
	for _, entry := range entries {
		number, isSeed := strings.CutPrefix(entry.Name(), seedPrefix)
		rank, err := strconv.Atoi(number)
		if !isSeed || err != nil {
			continue
		}
		content, _ := os.ReadFile(m.seedFile(rank))
		if address, err := netip.ParseAddrPort(string(content)); err == nil {
			found[rank] = address.String()
		}
	}
	return found
}

// leave takes a member's address away. The directory goes too if it has served, or leads to nobody.
func (m meeting) leave(rank int, served bool) {
	_ = os.Remove(m.seedFile(rank))
	if served || len(m.seeds()) == 0 {
		m.remove()
	}
}

// remove does not descend, since a meeting has no directories.
func (m meeting) remove() {
	entries, _ := os.ReadDir(m.dir)
	for _, entry := range entries {
		_ = os.Remove(filepath.Join(m.dir, entry.Name()))
	}
	_ = os.Remove(m.dir)
}

// sweep removes the meetings beside this one that their jobs could not.
func (m meeting) sweep() {
	parent := filepath.Dir(m.dir)
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() || !strings.HasPrefix(name, jobPrefix) || len(name) != len(filepath.Base(m.dir)) {
			continue
		}
		info, err := entry.Info()
		if err == nil && isOurs(info) && time.Since(info.ModTime()) > abandonedAfter {
			meeting{filepath.Join(parent, name)}.remove()
		}
	}
}
