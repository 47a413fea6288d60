package relay

import (
	"sync"
	"time"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

// maxIgnored is how many files one mount ignores at a time. It then starts afresh.
const maxIgnored = 4096

// interest is a member's record of the notices that it does not get, and of those that it does not
// send. Both hold for one connection only. Files go by their inode numbers, since a look may come
// by any name.
type interest struct {
	link *link

	mu      sync.Mutex
	ignored map[uint64]*ignoredFile
	hushed  map[uint64]*hushedFile
}

type ignoredFile struct {
	notice control.Notice
	told   bool // the hub has been told; until then the notice is still being applied
}

type hushedFile struct {
	notice  control.Notice
	skipped time.Time // when it was last left unsent
}

func newInterest(l *link) *interest {
	return &interest{link: l, ignored: map[uint64]*ignoredFile{}, hushed: map[uint64]*hushedFile{}}
}

// hear applies a notice, and ignores its file from then on if the mount does not know that.
func (i *interest) hear(notice control.Notice, apply func(control.Notice) (unknown bool)) {
	// The record comes first, so that a look which follows the mount's verdict at once finds it.
	candidate := i.propose(notice)
	unknown := apply(notice)

	i.mu.Lock()
	defer i.mu.Unlock()
	if notice.Kind == control.Renamed { // A file that the mount knows may now have an ignored path.
		i.lookAtAllLocked(notice.NewPath)
	}
	if candidate == nil || i.ignored[notice.Ino] != candidate {
		return
	}
	candidate.told = unknown && i.link.offer(newCall(tellIgnore, notice))
	if !candidate.told {
		delete(i.ignored, notice.Ino)
	}
}

func (i *interest) propose(notice control.Notice) *ignoredFile {
	if notice.Kind != control.FileChanged || notice.Ino == 0 {
		return nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if known := i.ignored[notice.Ino]; known != nil {
		if known.notice == notice {
			return nil
		}
		i.lookLocked([]uint64{notice.Ino}) // The file has another name now, or the number another file.
	}
	if len(i.ignored) >= maxIgnored {
		i.lookAtAllLocked("/")
	}
	candidate := &ignoredFile{notice: notice}
	i.ignored[notice.Ino] = candidate
	return candidate
}

// look ends the ignoring of a file. It returns nil unless notices may have been left out.
func (i *interest) look(inode uint64) (wait func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.ignored[inode] == nil {
		return nil
	}
	return i.lookLocked([]uint64{inode}).wait
}

func (i *interest) lookAtAllLocked(under string) {
	var inodes []uint64
	for inode, file := range i.ignored {
		if mounts.Within(file.notice.Path, under) {
			inodes = append(inodes, inode)
		}
	}
	i.lookLocked(inodes)
}

func (i *interest) lookLocked(inodes []uint64) receipt {
	var told []uint64
	for _, inode := range inodes {
		if i.ignored[inode].told {
			told = append(told, inode)
		}
		delete(i.ignored, inode)
	}
	if len(told) == 0 {
		return receipt{}
	}
	return i.link.retract(newCall(tellLook, look{Inodes: told, Since: time.Now()}))
}

// skips reports whether no neighbour wants a notice.
func (i *interest) skips(notice control.Notice) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	file := i.hushed[notice.Ino]
	if file == nil || file.notice != notice {
		return false
	}
	file.skipped = time.Now()
	return true
}

func (i *interest) hush(notice control.Notice) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.hushed[notice.Ino] = &hushedFile{notice: notice}
}

func (i *interest) unhush(l look) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, inode := range l.Inodes {
		i.unhushLocked(inode, l.Since)
	}
}

// unhushLocked makes up for the notices that were skipped after a neighbour had looked.
func (i *interest) unhushLocked(inode uint64, since time.Time) {
	if file := i.hushed[inode]; file != nil && file.skipped.After(since) {
		i.link.postNotice(file.notice)
	}
	delete(i.hushed, inode)
}

// reset is for the end of a connection. Its hub may have taken looks with it that were made since
// that time.
func (i *interest) reset(since time.Time) {
	i.mu.Lock()
	defer i.mu.Unlock()
	clear(i.ignored)
	for inode := range i.hushed {
		i.unhushLocked(inode, since)
	}
}
