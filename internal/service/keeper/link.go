package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"stagefs/fs"
	"stagefs/internal/service/control"
)

const (
	attachLimit = 30 * time.Second
	// drainLimit is how long a dead server's connection is read after its lifeline has ended. By then
	// its other threads are gone or stuck, and cannot touch the shared memory.
	drainLimit = 500 * time.Millisecond
)

// link is the connection to the mount's server.
type link struct {
	conn     *control.Conn
	lifeline *os.File
	inUse    chan struct{}
	lost     chan struct{} // closed once every message has been read
}

// attach offers the mount over a connection, which it takes over. It gives neither a link nor an
// error if the mount turns out to have ended. dead tells of the other end's death.
func (k *Keeper) attach(ctx context.Context, conn *control.Conn, resume bool, dead <-chan struct{}) (l *link, err error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answered := make(chan struct{})
	defer func() {
		close(answered)
		if l == nil {
			_ = conn.Close()
		}
	}()
	go func() {
		select {
		case <-dead:
			_ = conn.SetDeadline(time.Now().Add(drainLimit))
		case <-answered:
		}
	}()
	unsent := k.sendMount(conn, resume) // A server that hung up early may have said why.
	for !k.ended {
		message, files, err := conn.Receive()
		switch {
		case err != nil:
			return nil, errors.Join(unsent, err)
		case message.Op == control.OpFailed:
			return nil, final{control.Refusal(message.Error)}
		case message.Op == control.OpDone:
			return newLink(conn, files), nil
		}
		k.obey(message, files)
	}
	return nil, nil
}

func newLink(conn *control.Conn, files []*os.File) *link {
	_ = conn.SetDeadline(time.Time{})
	l := &link{conn: conn, inUse: make(chan struct{}, 1), lost: make(chan struct{})}
	if len(files) > 0 {
		l.lifeline = files[0]
	}
	return l
}

func (k *Keeper) sendMount(conn *control.Conn, resume bool) error {
	files := []*os.File{
		control.FileDevice: k.device, control.FileOrigin: k.origin,
		control.FileRequests: k.requests, control.FileJournal: k.journal,
	}
	if k.mountDir != nil {
		files = append(files, k.mountDir.File)
	}
	held := maps.Clone(k.held)
	if k.clone != nil {
		held[fs.CloneKey] = k.clone
	}
	attach := control.Attach{Cache: k.options.Cache, Mount: k.options.Mount, Resume: resume, Held: len(held)}
	if err := conn.Send(control.Message{Op: control.OpAttach, Attach: &attach}, files...); err != nil {
		return fmt.Errorf("send the mount: %w", err)
	}
	for key, file := range held {
		if err := conn.Send(control.Message{Op: control.OpHold, Key: key}, file); err != nil {
			return fmt.Errorf("send a held descriptor: %w", err)
		}
	}
	return nil
}

// obeyServer acts on the server's messages until the mount ends or the server is dead.
func (k *Keeper) obeyServer(l *link) {
	defer close(l.lost)
	defer l.conn.Close()
	defer l.lifeline.Close()
	defer context.AfterFunc(k.ctx, func() { _ = l.conn.Close() })()

	var dying atomic.Bool
	go func() {
		if l.lifeline == nil { // We were out of descriptors, so only the connection's end will tell.
			return
		}
		_, _ = io.Copy(io.Discard, l.lifeline)
		dying.Store(true)
		_ = l.conn.SetDeadline(time.Now().Add(drainLimit))
	}()
	go k.offer(l)
	for !k.ended {
		message, files, err := l.conn.Receive()
		if err != nil {
			return
		}
		if message.Op == control.OpInUse {
			select {
			case l.inUse <- struct{}{}:
			default:
			}
		}
		k.obey(message, files)
		if dying.Load() { // Every OpHold that it sent must be read, however many are queued.
			_ = l.conn.SetDeadline(time.Now().Add(drainLimit))
		}
	}
}

// offer gives the link to each reader of k.links, until it is lost.
func (k *Keeper) offer(l *link) {
	for {
		select {
		case k.links <- l:
		case <-l.lost:
			return
		}
	}
}

func (k *Keeper) obey(message control.Message, files []*os.File) {
	switch message.Op {
	case control.OpHold:
		k.hold(message.Key, files)
		return
	case control.OpDrop:
		k.drop(message.Key)
	case control.OpEnded:
		k.ended = true
		if message.Mount != nil {
			k.last = *message.Mount
		}
	}
	control.CloseAll(files)
}
