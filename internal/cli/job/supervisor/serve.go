package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/base/proc"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/mounts"
)

// orphanPatience is how long a supervisor whose run has died waits for pending saves.
const orphanPatience = 30 * time.Second

type server struct {
	link      *link
	requests  <-chan request // closed when run dies
	isolation Isolation
	root      string
	points    []string // mounted, oldest first
	binds     []string
	anchors   anchors
	launched  Command
	stopping  bool // the job has had a signal that asks it to end
	command   int  // its process id until it is reaped
	group     int  // the process group that it started in
}

// Main is the whole supervisor process.
func Main(args []string) error {
	// Capabilities and the command's parent-death signal both belong to one thread.
	runtime.LockOSThread()
	outliveSignals()
	s, err := newServer(args)
	if err != nil {
		return fmt.Errorf("%s is started only by `stagefs run`: %w", CommandName, err)
	}
	s.answer(reply{}, s.prepare())
	s.serve()
	return nil
}

func newServer(args []string) (*server, error) {
	if len(args) != 2 {
		return nil, unix.EINVAL
	}
	fd, badFD := strconv.Atoi(args[0])
	isolation, badIsolation := strconv.Atoi(args[1])
	if badFD != nil || badIsolation != nil || fd <= unix.Stderr {
		return nil, unix.EINVAL
	}
	link, err := newLink(fd)
	return &server{link: link, isolation: Isolation(isolation), group: unix.Getpgrp()}, err
}

func (s *server) prepare() error {
	proc.SetName("stagefs")
	if s.isolation != Shared {
		// Our mounts must not spread to the host, but its automounts must still reach us.
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("make the new namespace's mounts private: %w", err)
		}
	}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func (s *server) serve() {
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	requests := make(chan request)
	s.requests = requests
	go func() {
		defer close(requests)
		for {
			var r request
			if s.link.decoder.Decode(&r) != nil {
				return
			}
			requests <- r
		}
	}()
	for {
		select {
		case <-children:
			s.reapChildren()
		case r, runLives := <-requests:
			switch {
			case !runLives:
				s.cleanUpAlone()
				return
			case r.Finish:
				s.unmountAll()
				return
			default:
				s.obey(r)
			}
		}
	}
}

func (s *server) obey(r request) {
	switch {
	case r.Adopt != "":
		s.root = r.Adopt
		s.answer(reply{}, nil)
	case r.Mount != nil:
		s.mount(*r.Mount)
	case r.Bind != nil:
		s.binds = append(s.binds, r.Bind.Point)
		s.answer(reply{}, mounts.Bind(r.Bind.Source, r.Bind.Point))
	case r.Move != nil:
		s.answer(reply{}, s.move(*r.Move))
	case r.Copies != nil:
		s.binds = append(s.binds, r.Copies.Workplace)
		s.answer(reply{}, coverWithCopies(*r.Copies))
	case r.Borrow != nil:
		s.answer(reply{}, s.borrow(*r.Borrow))
	case r.Unmount != "":
		s.points = slices.DeleteFunc(s.points, func(point string) bool { return point == r.Unmount })
		s.answer(reply{}, mounts.Unmount(r.Unmount, true))
	case r.Launch != nil:
		status, err := s.launch(*r.Launch)
		s.answer(reply{Status: status}, err)
	case r.Signal != nil && s.command != 0:
		s.stopping = s.stopping || stops(r.Signal.Number)
		group, _ := unix.Getpgid(s.command)
		hasItAlready := r.Signal.Witnessed && group == s.group
		if !hasItAlready {
			_ = unix.Kill(s.command, r.Signal.Number)
		}
	}
}

// answer ignores a failure to send. If run has died, the reader of requests notices that.
func (s *server) answer(r reply, err error) {
	if err != nil {
		r.Error = err.Error()
		r.Refused = mounts.HelperRefused(err)
	}
	_ = s.link.encoder.Encode(r)
}

func (s *server) mount(r mountRequest) {
	inode := inodeOf(r.Point)
	device, number, err := mounts.Mount(r.Point, r.Options)
	if err != nil {
		s.answer(reply{}, err)
		return
	}
	s.points = append(s.points, r.Point)
	if s.isolation != Shared {
		s.anchors.add(anchor{point: r.Point, device: number, inode: inode})
	}
	defer device.Close()
	fds := []int{int(device.Fd())}
	// The server stays outside our user namespace, so it could not make a clone itself.
	if clone, err := mounts.Clone(device); err == nil {
		defer clone.Close()
		fds = append(fds, int(clone.Fd()))
	}
	s.link.outgoing = unix.UnixRights(fds...)
	s.answer(reply{Device: number}, nil)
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
			code, err := s.endJob(exitStatus(status))
			s.answer(reply{Status: code, Ended: ended}, err)
		}
	}
}

func (s *server) unmountAll() {
	if s.isolation != Shared {
		return // They end with the namespace, and their paths may lead through a hung origin.
	}
	for _, point := range slices.Backward(s.points) {
		_ = mounts.Unmount(point, true)
	}
}

// cleanUpAlone does run's share of the ending too. There is nobody left to report to.
func (s *server) cleanUpAlone() {
	_ = signalUntilGone(allDescendants, map[int]bool{})
	s.anchors.release()
	_ = os.Chdir("/")
	ctx, cancel := context.WithTimeout(context.Background(), orphanPatience)
	defer cancel()
	for _, point := range s.binds {
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	for _, point := range slices.Backward(s.points) {
		_ = layout.Release(ctx, point)
	}
	if s.root != "" {
		_ = layout.Prune(s.root)
	}
}
