package rpc

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type parcel struct {
	Descriptors
	Text string
}

var (
	echo   = Method[string, string]("echo")
	ping   = Method[Empty, Empty]("ping")
	mailed = Event[parcel]("mailed")

	echoing = echo.Handle(func(_ context.Context, text string) (string, error) {
		if text == "" {
			return "", errors.New("say something")
		}
		return text, nil
	})
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair(t testing.TB) (a, b *Conn) {
	a, theirs, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	b = must(FileConn(theirs))
	t.Cleanup(a.Close)
	t.Cleanup(b.Close)
	return a, b
}

func listen(t *testing.T) (Address, *Listener) {
	address := Address("@stagefs-test/" + rand.Text())
	listener := must(address.Listen())
	t.Cleanup(listener.Close)
	return address, listener
}

func pipeHolding(t *testing.T, text string) *os.File {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reader.Close() })
	must(writer.WriteString(text))
	_ = writer.Close()
	return reader
}

func TestCallsFromManyGoroutinesGetTheirOwnReplies(t *testing.T) {
	a, b := pair(t)
	b.Start(echoing)
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			text := "\xff" + strings.Repeat("x", i*i*1000)
			if got, err := echo.Call(t.Context(), a, text); got != text || err != nil {
				t.Errorf("%d bytes came back as %d: %v", len(text), len(got), err)
			}
		})
	}
	callers.Wait()
}

func TestARefusedOrUnknownCallLeavesTheConnectionUsable(t *testing.T) {
	a, b := pair(t)
	b.Start(echoing)
	if _, err := echo.Call(t.Context(), a, ""); !errors.Is(err, Refusal("say something")) {
		t.Errorf("a refusal arrived as %v", err)
	}
	if _, err := ping.Call(t.Context(), a, Empty{}); !errors.As(err, new(Refusal)) {
		t.Errorf("an unknown call gave %v", err)
	}
	if _, err := echo.Call(t.Context(), a, "again"); err != nil {
		t.Error(err)
	}
}

func TestDescriptorsArriveWithTheirOwnMessageEvenAfterTheSendersEnd(t *testing.T) {
	a, b := pair(t)
	texts := []string{"", "one", "two", "", "", "three"}
	for _, text := range texts {
		message := parcel{Text: text}
		if text != "" {
			message.Descriptors = Files(pipeHolding(t, text))
		}
		if err := mailed.Send(t.Context(), a, message); err != nil {
			t.Fatal(err)
		}
	}
	b.Drain()
	count := 0
	b.Serve(mailed.Handle(func(p parcel) {
		count++
		var held []byte
		for _, file := range p.TakeFiles() {
			held = append(held, must(io.ReadAll(file))...)
		}
		if string(held) != p.Text {
			t.Errorf("the message %q brought the file %q", p.Text, held)
		}
	}))
	if count != len(texts) {
		t.Errorf("%d of %d messages arrived", count, len(texts))
	}
}

func TestASendToAPeerThatDoesNotReadEndsAtItsDeadlineAndSparesTheStream(t *testing.T) {
	a, b := pair(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	file := pipeHolding(t, "")
	sent := 0
	for mailed.Send(ctx, a, parcel{Descriptors: Files(file)}) == nil {
		sent++
	}
	if _, err := echo.Call(ctx, a, "late"); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a call gave %v", err)
	}
	var arrived atomic.Int64
	b.Start(echoing, mailed.Handle(func(p parcel) {
		fds := p.TakeFDs()
		arrived.Add(int64(len(fds)))
		CloseFDs(fds)
	}))
	if _, err := echo.Call(t.Context(), a, "awake"); err != nil || int(arrived.Load()) > sent {
		t.Errorf("%d descriptors were sent and %d arrived: %v", sent, arrived.Load(), err)
	}
}

func TestACallEndsWithItsConnection(t *testing.T) {
	a, b := pair(t)
	b.Start(ping.HandleInOrder(func(Empty, Responder[Empty]) { b.Close() }))
	if _, err := ping.Call(t.Context(), a, Empty{}); !errors.Is(err, ErrClosed) {
		t.Errorf("it gave %v", err)
	}
}

func TestAStrangerIsCutOffAtALongMessageOrTooManyCalls(t *testing.T) {
	for name, offend := range map[string]func(*Conn){
		"long": func(c *Conn) { _, _ = echo.Call(t.Context(), c, strings.Repeat("x", MaxStrangerMessage)) },
		"many": func(c *Conn) {
			for range maxStrangerCalls + 1 {
				ping.Begin(t.Context(), c, Empty{})
			}
		},
	} {
		a, b := pair(t)
		a.separateBodies()
		b.distrust()
		b.Start(echoing, ping.HandleInOrder(func(Empty, Responder[Empty]) {}))
		for range 2 {
			must(echo.Call(t.Context(), a, name))
		}
		offend(a)
		if _, err := echo.Call(t.Context(), a, name); !errors.Is(err, ErrClosed) {
			t.Errorf("%s: the next call gave %v", name, err)
		}
	}
}

func TestDialNamesWhatItFinds(t *testing.T) {
	dial := func(address Address, user int) error {
		ctx, cancel := context.WithTimeout(t.Context(), Silence)
		defer cancel()
		_, err := address.Dial(ctx, uint32(user))
		return err
	}
	address, listener := listen(t)
	if err := dial(address+"-not", os.Geteuid()); !IsAbsence(err) {
		t.Errorf("with no listener: %v", err)
	}
	go listener.Serve(Service{Admit: func(*Conn) error { return errors.New("go away") }})
	if err := dial(address, os.Geteuid()+1); !IsAbsence(err) {
		t.Errorf("with another user's listener: %v", err)
	}
	if err := dial(address, os.Geteuid()); !errors.Is(err, Refusal("go away")) {
		t.Errorf("with a listener that refuses: %v", err)
	}

	address, other := listen(t)
	if err := dial(address, os.Geteuid()); !errors.Is(err, Silent{PID: os.Getpid()}) {
		t.Errorf("with a silent listener: %v", err)
	}
	go func() {
		const text = `{"op":"hello","hello":{"protocol":2,"version":"v2"}}`
		for socket, err := other.socket.Accept(); err == nil; socket, err = other.socket.Accept() {
			_, _ = socket.Write(append([]byte{0, 0, 0, byte(len(text))}, text...))
		}
	}()
	if err := dial(address, os.Geteuid()); !errors.Is(err, OtherRelease{PID: os.Getpid(), Version: "v2"}) {
		t.Errorf("with another release: %v", err)
	}
}

func TestRedialComesBack(t *testing.T) {
	address, listener := listen(t)
	go listener.Serve(Service{Admit: func(*Conn) error { return nil }, Serve: func(c *Conn) { c.Serve(echoing) }})
	ctx, cancel := context.WithCancel(t.Context())
	conversations := 0
	Redial(ctx, address.Await, func(c *Conn) {
		must(echo.Call(ctx, c, "hello"))
		if conversations++; conversations == 3 {
			cancel()
		}
	}, func(err error) { t.Error(err) })
}

func FuzzAnyInputIsDecodedOrRefused(f *testing.F) {
	f.Add(must(new(encoder).encode(header{kind: kindEvent, method: "mailed"}, parcel{Text: "a"})))
	f.Fuzz(func(t *testing.T, input []byte) {
		d := decoder{limit: MaxStrangerMessage, input: bufio.NewReader(bytes.NewReader(input))}
		var message parcel
		if _, err := d.next(); err == nil && d.decode(&message, nil) == nil && len(message.Text) > len(input) {
			t.Errorf("%d bytes became %d", len(input), len(message.Text))
		}
	})
}

func BenchmarkCall(b *testing.B) {
	caller, callee := pair(b)
	callee.Start(echoing)
	for b.Loop() {
		must(echo.Call(b.Context(), caller, "x"))
	}
}
