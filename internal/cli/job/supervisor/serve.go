package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/rpc"
	"stagefs/internal/service/mounts"
	"stagefs/internal/sys/proc"
)

type server struct {
	role
	conn    *rpc.Conn
	work    chan func()        // run's requests, for the main thread
	signals chan signalRequest // apart from those, since they also count while leftovers are waited for
	guests  sync.WaitGroup     // the tasks that use the mounts through other supervisors

	roots    []string
	points   []string // mounted, oldest first
	overlay  string   // the one of those that is an overlay, if any
	binds    []string
	anchors  anchors
	launched Command
	stopping bool // the job has had a signal that asks it to end
	command  int  // its process id until it is reaped
	group    int  // the process group that it started in
	finished bool
}

// Main is the whole supervisor process.
func Main(args []string) error {
	// Capabilities and the command's parent-death signal both belong to one thread.
	runtime.LockOSThread()
	outliveSignals()
	conn, err := connectToRun(args)
	if err != nil {
		return fmt.Errorf("%s is started only by `stagefs run`: %w", CommandName, err)
	}
	s := &server{conn: conn, work: make(chan func()), signals: make(chan signalRequest, signalBacklog), group: unix.Getpgrp()}
	s.serve()
	return nil
}

// signalBacklog is how many signals wait while the main thread is busy. More are dropped, as the kernel drops repeats.
const signalBacklog = 256

func connectToRun(args []string) (*rpc.Conn, error) {
	if len(args) != 1 {
		return nil, unix.EINVAL
	}
	fd, err := strconv.Atoi(args[0])
	if err != nil || fd <= unix.Stderr {
		return nil, unix.EINVAL
	}
	return rpc.FileConn(os.NewFile(uintptr(fd), "socket to run"))
}

func (s *server) serve() {
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	s.conn.Start(s.handlers()...)
	for !s.finished {
		select {
		case <-children:
			s.reapChildren()
		case work := <-s.work:
			work()
		case r := <-s.signals:
			s.forward(r)
		case <-s.conn.Done():
			s.cleanUpAlone()
			return
		}
	}
}

func (s *server) handlers() []rpc.Handler {
	return []rpc.Handler{
		obey(s, prepareCall, s.prepare),
		obey(s, adoptCall, s.adopt),
		obey(s, bindCall, s.bind),
		obey(s, moveCall, s.move),
		obey(s, borrowCall, s.borrow),
		obey(s, treeCall, s.bindTree),
		obey(s, tryBindCall, s.tryBind),
		obey(s, overlayCall, s.mountOverlay),
		obey(s, copiesCall, s.coverWithCopies),
		obey(s, unmountCall, s.unmount),
		obey(s, keepUpCall, s.keepUp),
		mountCall.HandleInOrder(func(r mountRequest, run rpc.Responder[mountReply]) {
			s.work <- func() { s.mount(r, run) }
		}),
		launchCall.HandleInOrder(func(command Command, run rpc.Responder[result]) {
			s.work <- func() { run.Reply(resultOf(s.launch(command))) }
		}),
		holdEvent.Handle(func(l lifeline) { l.TakeFDs() }), // They stay open until this process ends.
		outlastEvent.Handle(s.outlast),
		signalEvent.Handle(func(r signalRequest) {
			select {
			case s.signals <- r:
			default:
			}
		}),
		finishEvent.Handle(func(rpc.Empty) { s.work <- s.finish }),
	}
}

// obey has the main thread carry out each call of a method.
func obey[Request any](s *server, method rpc.Method[Request, rpc.Empty], do func(Request) error) rpc.Handler {
	return method.HandleInOrder(func(request Request, run rpc.Responder[rpc.Empty]) {
		s.work <- func() {
			if err := do(request); err != nil {
				run.Refuse(err)
				return
			}
			run.Reply(rpc.Empty{})
		}
	})
}

func (s *server) prepare(r role) error {
	s.role = r
	proc.SetName("stagefs")
	if s.Isolation != Shared && !s.Guest {
		// Our mounts must not spread to the host, but its automounts must still reach us.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("make the new namespace's mounts private: %w", err)
		}
	}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func (s *server) adopt(root string) error {
	s.roots = append(s.roots, root)
	return nil
}

func (s *server) bind(r bindRequest) error {
	s.binds = append(s.binds, r.Point)
	return mounts.Bind(r.Source, r.Point)
}

func (s *server) unmount(point string) error {
	isPoint := func(other string) bool { return other == point }
	s.points = slices.DeleteFunc(s.points, isPoint)
	s.binds = slices.DeleteFunc(s.binds, isPoint)
	return mounts.Unmount(point, true)
}

func (s *server) keepUp(rpc.Empty) error {
	s.readyMounts()
	_, _ = unix.Setsid() // It can then clean up after a SIGKILL to its parent's group.
	return nil
}

func (s *server) outlast(l lifeline) {
	for _, pipe := range l.TakeFiles() {
		s.guests.Go(func() {
			defer pipe.Close()
			_, _ = io.Copy(io.Discard, pipe)
		})
	}
}

func (s *server) forward(r signalRequest) {
	if s.command == 0 {
		return
	}
	s.stopping = s.stopping || stops(r.Number)
	group, _ := unix.Getpgid(s.command)
	hasItAlready := r.Witnessed && group == s.group
	if !hasItAlready {
		_ = unix.Kill(s.command, r.Number)
	}
}

func (s *server) mount(r mountRequest, run rpc.Responder[mountReply]) {
	inode := inodeOf(r.Point)
	device, number, err := mounts.Mount(r.Point, r.Options)
	if mounts.HelperRefused(err) {
		run.Reply(mountReply{Complaint: mounts.Complaint(err.Error())})
		return
	}
	if err != nil {
		run.Refuse(err)
		return
	}
	s.points = append(s.points, r.Point)
	if s.Isolation != Shared {
		s.anchors.add(anchor{point: r.Point, device: number, inode: inode})
	}
	defer device.Close()
	files := []*os.File{device}
	// The server stays outside our user namespace, so it could not make a clone itself.
	if clone, err := mounts.Clone(device); err == nil {
		defer clone.Close()
		files = append(files, clone)
	}
	run.Reply(mountReply{Descriptors: rpc.Files(files...), Number: number})
}

func (s *server) move(r bindRequest) error {
	table, err := mounts.Read()
	if err != nil {
		return err
	}
	inode := inodeOf(r.Point)
	if err := unix.Mount(r.Source, r.Point, "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("cannot mount on %s: %w", r.Point, err)
	}
	s.points = append(s.points, r.Point)
	s.anchors.add(anchor{point: r.Point, device: table.Holder(r.Source).Device, inode: inode})
	return nil
}

// reapChildren collects orphans as they exit, and ends the job when the command does.
func (s *server) reapChildren() {
	for s.command != 0 {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if pid == s.command {
			s.command = 0
			ended := time.Now()
			r := resultOf(s.endJob(exitStatus(status)))
			r.Ended = ended
			_ = endedEvent.Push(s.conn, r) // If run has died, serve notices that.
		}
	}
}

func (s *server) finish() {
	s.finished = true
	if s.Isolation != Shared {
		return // The mounts end with the namespace, and their paths may lead through a hung origin.
	}
	for _, point := range slices.Backward(s.points) {
		_ = mounts.Unmount(point, true)
	}
}

// cleanUpAlone does run's share of the ending too. There is nobody left to report to.
func (s *server) cleanUpAlone() {
	_ = signalUntilGone(allDescendants, map[int]bool{})
	s.guests.Wait()
	s.anchors.release()
	_ = os.Chdir("/")
	ctx, cancel := context.WithTimeout(context.Background(), orphanPatience)
	defer cancel()
	for _, point := range s.binds {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	for _, point := range slices.Backward(s.points) {
		if point == s.overlay {
			_ = mounts.Unmount(point, true)
		} else {
			_ = layout.Release(ctx, point)
		}
	}
	for _, root := range s.roots {
		layout.Unbind(root)
		_ = layout.Prune(root)
	}
}
