package step

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
)

// fill plays the host that a vacancy is for. Its user namespace is any descriptor.
func fill(t *testing.T, vacancy *Vacancy) {
	t.Cleanup(vacancy.Close)
	lend := UserNamespaceCall.Handle(func(context.Context, rpc.Empty) (UserNamespace, error) {
		return UserNamespace{rpc.FDs(unix.Stdin)}, nil
	})
	go vacancy.Listener.Serve(rpc.Service{Admit: AdmitOwnUser, Serve: func(task *rpc.Conn) { task.Serve(lend) }})
}

func TestTasksThatStartTogetherElectOneHostForEachSettingAndOneUserNamespace(t *testing.T) {
	const rounds, tasks, settings = 20, 24, 3
	for range rounds {
		s := &Step{ID: rand.Text()}
		var hosts, userNamespaces atomic.Int32
		var all sync.WaitGroup
		for task := range tasks {
			all.Go(func() {
				host, vacancy, err := s.Meet(t.Context(), fmt.Sprint(task%settings))
				switch {
				case err != nil:
					t.Error(err)
				case host != nil:
					host.Close()
				default:
					hosts.Add(1)
					if vacancy.UserNamespace == nil {
						userNamespaces.Add(1)
					}
					fill(t, vacancy)
				}
			})
		}
		all.Wait()
		if hosts.Load() != settings || userNamespaces.Load() != 1 {
			t.Fatalf("%d hosts have %d user namespaces", hosts.Load(), userNamespaces.Load())
		}
	}
}

func TestAnotherUsersSocketIsNeitherJoinedNorInTheWay(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can listen as another user")
	}
	s := &Step{ID: rand.Text()}
	listeners := make(chan *rpc.Listener)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and its user with it.
		const keep, stranger = ^uintptr(0), 54321
		defer close(listeners)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, keep, stranger, keep); errno != 0 {
			return
		}
		for range 8 {
			if listener, err := rpc.Address("@stagefs/step/" + s.ID + "/settings").Listen(); err == nil {
				listeners <- listener
			}
		}
	}()
	count := 0
	for listener := range listeners {
		count++
		t.Cleanup(listener.Close)
		go listener.Serve(rpc.Service{Admit: func(*rpc.Conn) error { return nil }, Serve: func(c *rpc.Conn) { c.Serve() }})
	}
	if count == 0 {
		t.Skip("there is no other user here")
	}
	host, vacancy, err := s.Meet(t.Context(), "settings")
	if host != nil || err != nil {
		t.Fatalf("got the host %v, and %v", host, err)
	}
	vacancy.Close()
}

func TestNoTaskEntersAfterTheLastHasLeft(t *testing.T) {
	var roll Roll
	var lasts []bool
	note := func(last bool) { lasts = append(lasts, last) }
	roll.Enter()
	roll.Enter()
	hadLeft := roll.SomeHaveLeft()
	roll.Leave(note)
	between := roll.Enter()
	roll.Leave(note)
	roll.Leave(note)
	roll.Wait()
	got := fmt.Sprint(hadLeft, between, lasts, roll.Enter(), roll.Total(), roll.SomeHaveLeft())
	if want := "false true [false false true] false 3 true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
