package share

import (
	"context"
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

	"github.com/cenkalti/backoff/v5"
	"github.com/google/renameio/v2"
)

const (
	keySize = 32
	// seedRanks is how many of the lowest ranks leave their address. Gossip tells of the rest.
	seedRanks = 8

	jobPrefix     = "job-"
	seedPrefix    = "rank-"
	departureName = "departure"
)

// meeting is the directory in which a job's members find its key and each other.
type meeting struct{ dir string }

func meetingOf(parent, job string) meeting {
	hash := sha256.Sum256([]byte(job))
	return meeting{filepath.Join(parent, jobPrefix+hex.EncodeToString(hash[:12]))}
}

func randomKey() []byte {
	key := make([]byte, keySize)
	_, _ = rand.Read(key)
	return key
}

// enter makes the directory, and returns its key. If it has none, it gets the one that is offered.
func (m meeting) enter(offered []byte) ([]byte, error) {
	open := func() ([]byte, error) {
		key, err := m.open(offered)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESTALE) {
			return nil, backoff.Permanent(err)
		}
		return key, err // The last member of an earlier run may be removing the directory.
	}
	return backoff.Retry(context.Background(), open, backoff.WithBackOff(backoff.NewConstantBackOff(firstRejoin)), backoff.WithMaxTries(5))
}

func (m meeting) open(offered []byte) ([]byte, error) {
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
		key = offered
		err = m.publishFirst(path, key)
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

// publishFirst makes a file appear whole. Unlike a rename, its link fails if another member was first, also on NFS.
func (m meeting) publishFirst(path string, content []byte) error {
	temp := filepath.Join(m.dir, "."+rand.Text())
	defer func() { _ = os.Remove(temp) }()
	if err := os.WriteFile(temp, content, 0o600); err != nil {
		return err
	}
	return os.Link(temp, path)
}

func (m meeting) seedFile(rank int) string {
	return filepath.Join(m.dir, seedPrefix+strconv.Itoa(rank))
}

// announce leaves a member's gossip address, if its rank is one that does.
func (m meeting) announce(rank int, address string) error {
	if rank >= seedRanks {
		return nil
	}
	return renameio.WriteFile(m.seedFile(rank), []byte(address), 0o600, renameio.WithTempDir(m.dir))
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

// leave takes away the addresses that lead nowhere any more, and the directory if no other is left.
func (m meeting) leave(isStale func(rank int, address string) bool) {
	_ = os.WriteFile(filepath.Join(m.dir, departureName), nil, 0o600)
	for rank, address := range m.seeds() {
		if isStale(rank, address) {
			_ = os.Remove(m.seedFile(rank))
		}
	}
	// Of members that leave together, each must look after its own removal, so that one finds none.
	if len(m.seeds()) == 0 {
		m.remove()
	}
}

// hadDeparture reports whether a member has left while others stayed.
func (m meeting) hadDeparture() bool {
	_, err := os.Lstat(filepath.Join(m.dir, departureName))
	return err == nil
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
