package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"stagefs/internal/control"
)

const (
	attachLimit = 30 * time.Second
	// lastWords is how long the connection may outlast the lifeline. By then the dead
	// daemon's other threads are gone or stuck, and cannot touch the shared memory.
	lastWords = 500 * time.Millisecond
)

// link is the connection to the daemon that serves the mount.
type link struct {
	conn     *control.Conn
	lifeline *os.File
	warnings []string
	inUse    chan struct{}
	lost     chan struct{} // closed once every message has been read
}

// attach offers the mount to a daemon. It gives no link if the mount turns out to have ended.
func (k *Keeper) attach(conn *control.Conn, resume bool) (*link, error) {
	defer context.AfterFunc(k.ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(attachLimit))
	unsent := k.sendMount(conn, resume) // A daemon that hung up early may have said why.
	for {
		message, files, err := conn.Receive()
		switch {
		case err != nil:
			return nil, errors.Join(unsent, err)
		case message.Op == control.OpFailed:
			return nil, control.Refusal(message.Error)
		case message.Op == control.OpDone && len(files) == 1:
			if message.Cache != nil {
				k.inForce = *message.Cache
			}
			_ = conn.SetDeadline(time.Time{})
			return &link{
				conn: conn, lifeline: files[0], warnings: message.Warnings,
				inUse: make(chan struct{}, 1), lost: make(chan struct{}),
			}, nil
		}
		if k.obey(message, files); k.ended {
			return nil, nil
		}
	}
}

func (k *Keeper) sendMount(conn *control.Conn, resume bool) error {
	files := []*os.File{
		control.FileDevice: k.device, control.FileOrigin: k.origin,
		control.FileRequests: k.requests, control.FileJournal: k.journal,
	}
	if k.folder != nil {
		files = append(files, k.folder.File)
	}
	attach := control.Attach{Cache: k.options.Cache, Mount: k.options.Mount, Resume: resume, Held: len(k.held)}
	if err := conn.Send(control.Message{Op: control.OpAttach, Attach: &attach}, files...); err != nil {
		return fmt.Errorf("send the mount: %w", err)
	}
	for key, file := range k.held {
		if err := conn.Send(control.Message{Op: control.OpHold, Key: key}, file); err != nil {
			return fmt.Errorf("send a held descriptor: %w", err)
		}
	}
	return nil
}

// follow obeys the daemon until the mount ends or the daemon is dead.
func (k *Keeper) follow(l *link) {
	defer close(l.lost)
	defer l.conn.Close()
	defer l.lifeline.Close()
	defer context.AfterFunc(k.ctx, func() { _ = l.conn.Close() })()

	var dying atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, l.lifeline)
		dying.Store(true)
		_ = l.conn.SetDeadline(time.Now().Add(lastWords))
	}()
	go func() {
		for {
			select {
			case k.links <- l:
			case <-l.lost:
				return
			}
		}
	}()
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
		if dying.Load() { // However long the queue is, all of it counts.
			_ = l.conn.SetDeadline(time.Now().Add(lastWords))
		}
	}
}

func (k *Keeper) obey(message control.Message, files []*os.File) {
	switch {
	case message.Op == control.OpHold && len(files) == 1:
		k.hold(message.Key, files[0])
		return
	case message.Op == control.OpHold, message.Op == control.OpDrop:
		// A hold comes empty when we are out of descriptors. The old one would be the wrong file.
		k.drop(message.Key)
	case message.Op == control.OpEnded:
		k.ended = true
		if message.Mount != nil {
			k.last = *message.Mount
		}
	}
	control.CloseAll(files)
}
