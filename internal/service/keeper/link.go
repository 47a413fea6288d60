package keeper

import (
	"context"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
	"stagefs/internal/sys/await"
)

// attach offers the mount over a connection, which it takes over. It gives neither a connection nor an
// error if the mount turns out to have ended. dead tells of the server's death.
func (k *Keeper) attach(ctx context.Context, conn *rpc.Conn, resume bool, dead <-chan struct{}) (*rpc.Conn, error) {
	go k.watchServer(conn, dead)
	for key, file := range k.held {
		// A send fails only with its connection. The successor to a stopped server would lack a file.
		_ = control.Hold.Push(conn, control.Held{Key: key, Descriptors: rpc.Files(file)})
	}
	conn.Start(
		control.Hold.Handle(k.hold),
		control.Drop.Handle(k.drop),
		control.Ping.Handle(func(context.Context, rpc.Empty) (rpc.Empty, error) { return rpc.Empty{}, nil }),
		control.Ended.Handle(func(last control.MountStatus) {
			k.ended = true
			k.last = last
			conn.Close()
		}),
	)
	_, err := control.Attach.Call(ctx, conn, k.attachRequest(resume))
	if err == nil {
		return conn, nil
	}
	conn.Drain()
	k.awaitEnd(conn)
	switch {
	case k.ended:
		return nil, nil
	case errors.As(err, new(rpc.Refusal)):
		return nil, final{err}
	}
	return nil, err
}

func (k *Keeper) attachRequest(resume bool) control.AttachRequest {
	request := control.AttachRequest{Mount: k.options.Mount, Resume: resume, HasMountDir: k.mountDir != nil, HasClone: k.clone != nil}
	files := []*os.File{
		control.FileDevice: k.device, control.FileOrigin: k.origin,
		control.FileRequests: k.requests, control.FileJournal: k.journal, control.FileWithheld: k.withheld,
	}
	if request.HasMountDir {
		files = append(files, k.mountDir.File)
	}
	if request.HasClone {
		files = append(files, k.clone)
	}
	request.Descriptors = rpc.Files(files...)
	return request
}

// watchServer ends a connection when the keeper ends or the server is dead. Every descriptor that a
// dead server has sent is still read.
func (k *Keeper) watchServer(conn *rpc.Conn, dead <-chan struct{}) {
	select {
	case <-conn.Done():
	case <-k.ctx.Done():
		conn.Close()
	case <-dead:
		await.Closed(drainLimit, conn.Done())
		conn.Drain()
	}
}

// offer gives the connection to each reader of k.links, until it ends.
func (k *Keeper) offer(conn *rpc.Conn) {
	for {
		select {
		case k.links <- conn:
		case <-conn.Done():
			k.awaitEnd(conn)
			return
		}
	}
}

// awaitEnd returns when the keeper holds just what a server's successor may rely on.
func (k *Keeper) awaitEnd(conn *rpc.Conn) {
	<-conn.Done()
	keys, _ := io.ReadAll(io.NewSectionReader(k.withheld, 0, math.MaxInt64))
	for key := range control.PathList(keys).All() {
		k.drop(key)
	}
	_ = k.withheld.Truncate(0)
}

// spareDescriptors are never used for holding files. Without them, a keeper at its limit could
// start no server and write no log.
const spareDescriptors = 32

// closers bounds the threads that a hung origin can take.
var closers = make(chan struct{}, 64)

// hold keeps the descriptor that came with a [control.Hold]. It comes without one when this process is
// out of descriptors, and the older one under that key would then be the wrong file.
func (k *Keeper) hold(held control.Held) {
	key, files := held.Key, held.TakeFiles()
	k.drop(key)
	if held.Sent == 0 { // We were stopped, and the server will send it again.
		return
	}
	if len(files) == 1 && !isSpare(files[0]) {
		k.held[key] = files[0]
		return
	}
	for _, file := range files {
		closeInBackground(file)
	}
	k.log().Warn("the keeper cannot hold an open file, so it may not survive a takeover; raise `ulimit -Hn`", "held", len(k.held))
}

// isSpare reports whether the file has one of the last spareDescriptors numbers. The kernel gives out
// the lowest free number, so all below it are taken.
func isSpare(file *os.File) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(file.Fd())+spareDescriptors >= limit.Cur
}

func (k *Keeper) drop(key string) {
	if file, ok := k.held[key]; ok {
		delete(k.held, key)
		closeInBackground(file)
	}
}

// closeInBackground is for a file of the origin, whose close is a call that may hang.
func closeInBackground(file *os.File) {
	go func() {
		closers <- struct{}{}
		defer func() { <-closers }()
		_ = file.Close()
	}()
}
