package rpc_test

import (
	"crypto/rand"
	"errors"
	"os"
	"testing"
	"time"

	"stagefs/internal/rpc"
	"stagefs/test/node"
)

func TestAnotherUserHasOnlySoManyConnectionsAndHangingUpOnACallFreesNone(t *testing.T) {
	const slow rpc.Method[rpc.Empty, rpc.Empty] = "slow"
	listener, err := rpc.Address("@stagefs-test/" + rand.Text()).Listen()
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	calls := make(chan rpc.Responder[rpc.Empty])
	go listener.Serve(rpc.Service{Admit: func(*rpc.Conn) error { return nil }, Serve: func(c *rpc.Conn) {
		c.Serve(slow.HandleInOrder(func(_ rpc.Empty, r rpc.Responder[rpc.Empty]) { calls <- r }))
	}})
	owner := uint32(os.Geteuid())
	dial := func() (conn *rpc.Conn, err error) {
		node.OnThreadOfUser(t, func() { conn, err = rpc.DialName(t.Context(), listener.Name(), owner) })
		return conn, err
	}

	var unanswered []rpc.Responder[rpc.Empty]
	conn, err := dial()
	for ; err == nil && len(unanswered) < 1000; conn, err = dial() {
		slow.Begin(t.Context(), conn, rpc.Empty{})
		unanswered = append(unanswered, <-calls)
		conn.Close()
	}
	if !errors.As(err, new(rpc.Refusal)) {
		t.Fatalf("after %d connections: %v", len(unanswered), err)
	}
	if _, err := rpc.DialName(t.Context(), listener.Name(), owner); err != nil {
		t.Errorf("the listener's own user got %v", err)
	}
	unanswered[0].Reply(rpc.Empty{})
	for deadline := time.Now().Add(time.Minute); err != nil; _, err = dial() {
		if time.Now().After(deadline) {
			t.Fatalf("after an answer: %v", err)
		}
	}
}
