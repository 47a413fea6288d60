package step

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"stagefs/internal/rpc"
)

// UserNamespaceCall asks a host with other settings for its user namespace. It answers once it knows
// which that is, with no descriptor if it has none.
const UserNamespaceCall = rpc.Method[rpc.Empty, UserNamespace]("user namespace")

// UserNamespace is the answer to [UserNamespaceCall].
type UserNamespace struct{ rpc.Descriptors }

// Vacancy is one task's right to start a host. Others wait at the listener meanwhile.
type Vacancy struct {
	Listener      *rpc.Listener
	UserNamespace *os.File // of the step's other hosts, or nil
}

// Close gives up this process's part in it.
func (v *Vacancy) Close() {
	v.withdraw()
	_ = v.UserNamespace.Close()
}

func (v *Vacancy) withdraw() {
	if v.Listener != nil {
		v.Listener.Close()
		v.Listener = nil
	}
}

// Meet connects to the step's host that has those settings, or else returns the vacancy for one.
//
// Only one task of a step holds a vacancy at a time. A candidate listens first, and then looks for others.
// It withdraws for one whose name sorts before its own. For any other it waits, since that one either
// withdraws, or has not seen it and starts a host.
func (s *Step) Meet(ctx context.Context, settings string) (*rpc.Conn, *Vacancy, error) {
	all := rpc.Address("@stagefs/step/" + s.ID)
	e := election{wanted: all + "/" + rpc.Address(settings), passed: map[string]bool{}}
	for {
		names, err := all.Names()
		if err != nil {
			e.vacancy.Close()
			return nil, nil, err
		}
		host, err := e.canvass(ctx, names)
		if host != nil || err != nil {
			e.vacancy.Close()
			return host, nil, err
		}
		if e.vacancy.Listener != nil {
			return nil, &e.vacancy, nil
		}
		e.vacancy.Listener, err = e.wanted.Listen()
		if err != nil {
			e.vacancy.Close()
			return nil, nil, fmt.Errorf("listen for the step's other tasks: %w", err)
		}
		e.passed[e.vacancy.Listener.Name()] = true
	}
}

// election is one task's search for its host.
type election struct {
	wanted  rpc.Address
	passed  map[string]bool // our own names, strangers', those that have closed, and hosts with other settings
	vacancy Vacancy         // it has a listener while we are a candidate
}

// canvass calls on each name that is new, until one is the wanted host.
func (e *election) canvass(ctx context.Context, names []string) (*rpc.Conn, error) {
	for _, name := range names {
		if e.passed[name] {
			continue
		}
		e.passed[name] = true
		if own := e.vacancy.Listener; own != nil && name < own.Name() {
			e.vacancy.withdraw()
		}
		host, err := dial(ctx, name)
		if rpc.IsAbsence(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("call the step's host: %w", err)
		}
		if strings.HasPrefix(name, string(e.wanted)+"/") {
			return host, nil
		}
		e.vacancy.withdraw() // Its mounts may take longer than others would wait for our greeting.
		if err := e.borrowUserNamespace(ctx, host); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (e *election) borrowUserNamespace(ctx context.Context, host *rpc.Conn) error {
	defer host.Close()
	if e.vacancy.UserNamespace != nil {
		return nil
	}
	answer, err := UserNamespaceCall.Call(ctx, host, rpc.Empty{})
	if err != nil && !errors.Is(err, rpc.ErrClosed) {
		return fmt.Errorf("wait for a task with other settings: %w", err)
	}
	if files := answer.TakeFiles(); len(files) > 0 {
		e.vacancy.UserNamespace = files[0]
	}
	return nil
}

// dial waits for a stopped process too, because a suspended job is resumed one process at a time.
func dial(ctx context.Context, name string) (*rpc.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	for pauses := rpc.NewPauses(); ; {
		conn, err := rpc.DialName(ctx, name, uint32(os.Geteuid()))
		if !errors.As(err, new(rpc.Silent)) || !pauses.Wait(ctx) {
			return conn, err
		}
	}
}
