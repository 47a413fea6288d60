package fs

import (
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"

	"stagefs/fs/internal/filelock"
	"stagefs/fs/internal/inode"
	"stagefs/fs/internal/journal"
	"stagefs/fs/internal/kind"
	"stagefs/fs/internal/prefetch"
	"stagefs/fs/internal/settle"
	"stagefs/fs/internal/step"
	"stagefs/internal/base/proc"
)

// handler is the mount as go-fuse sees it. Each request goes to the part that has its method.
type handler struct {
	unsupported
	*lookups
	*attributes
	*directories
	*opens
	*writerOpens
	*reads
	*writes
	*names
	*locking
}

// unsupported answers ENOSYS. It lies one level deeper than the parts, so their methods win.
type unsupported struct{ defaults }

type defaults struct{ fuse.RawFileSystem }

// assemble makes the parts of a mount, each after those that it uses.
func assemble(config Config) (*Mount, handler) {
	co := &core{config: config, policy: kind.Decide(config.kind()), log: config.Log, origin: config.Origin, stopping: make(chan struct{})}
	co.counts = &counts{core: co}
	co.cache = config.Cache
	co.cache.CountIn(&co.counts.Counters)
	co.cache.KeepSourcesInUse(co.touchOnOrigin)
	co.records = journal.NewLog(func(err error) {
		co.log.Error("cannot write the journal, so open files may not survive a restart of the server", "cause", err)
	})
	co.lock = step.NewLock(func() {
		co.nodes.Commit()
		co.records.Commit()
	})
	co.paths = paths{co, &workDirs{lock: co.lock}, strings.TrimSuffix(config.OriginPath, "/") + "/"}

	// The state of open files, and what keeps it in step with the origin.
	closes := &pendingCloses{core: co}
	backups := newBackups(co)
	listener := &listener{core: co, closes: closes}
	files := &openFiles{
		core: co, handles: newHandleTable(co), saves: newSaveTable(co), space: originSpace{backups},
		locks: filelock.NewTable(co.lock, config.Keeper, !config.ReadOnly), clock: settle.New(listener),
	}
	if config.Scratch != nil {
		files.space = scratchSpace{co, config.Scratch, closes}
	}
	co.nodes = inode.NewTable[openFile](config.TTL, files, co.records, co.lock.Pace)
	co.peers = newPeers(co)
	versions := &versions{core: co, files: files}
	fetching := &fetching{co, map[fetchKey]struct{}{}}
	tree := &prefetchTree{core: co, files: files, fetching: fetching}
	observer := &observer{core: co, prefetcher: prefetch.New(prefetch.Options{
		Tree: tree, Cache: config.Cache, Root: config.OriginPath, TTL: config.TTL, User: config.User, Log: config.Log,
	})}
	retries := &retries{co, map[proc.Thread]refusal{}}
	inFlight := &inFlight{co, map[proc.Thread]struct{}{}, map[uint64]*outcome{}}
	passthrough := &passthrough{core: co, files: files}
	neighbours := &neighbours{co, backups}
	temps := &tempFiles{core: co, saves: files.saves, closes: closes}
	saver := &saver{
		core: co, patterns: config.Atomic, files: files, saves: files.saves,
		temps: temps, backups: backups, neighbours: neighbours, retries: retries,
	}

	// The parts that answer requests.
	h := handler{unsupported: unsupported{defaults{fuse.NewDefaultRawFileSystem()}}}
	h.attributes = &attributes{core: co, files: files, versions: versions}
	h.lookups = &lookups{co, h.attributes, versions, retries, fetching, observer}
	h.directories = &directories{co, temps, backups, h.attributes, fetching, observer, map[uint64]*stream{}, map[*node]int{}}
	h.writerOpens = &writerOpens{co, files, versions, h.attributes, retries, saver, neighbours, closes, inFlight}
	h.opens = &opens{co, files, versions, passthrough, retries, h.writerOpens, fetching, observer}
	h.reads = &reads{co, files, versions, observer}
	h.writes = &writes{co, files, versions, h.attributes, saver, neighbours}
	h.names = &names{co, files, h.attributes, saver, temps, backups, neighbours, closes, inFlight}
	h.locking = &locking{core: co, files: files, versions: versions, neighbours: neighbours, closes: closes, saver: saver}

	// These close the two circles: notices from other mounts, and the prefetch that requests start.
	listener.files, listener.names = files, h.names
	tree.lookups, tree.directories = h.lookups, h.directories

	return &Mount{
		core: co, files: files, versions: versions, passthrough: passthrough, directories: h.directories,
		saver: saver, backups: backups, closes: closes, inFlight: inFlight, retries: retries, listener: listener, tree: tree,
		observer: observer,
	}, h
}
