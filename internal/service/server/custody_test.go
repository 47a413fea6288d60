package server

import (
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/rpc"
	"stagefs/internal/service/control"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAStoppedKeeperGetsTheLastWordOnEachKeyAndMeanwhileKnowsWhichAreOutdated(t *testing.T) {
	ours, theirs, err := rpc.Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	withheld := must(os.CreateTemp(t.TempDir(), ""))
	listed := func() []string {
		return slices.Collect(control.PathList(must(io.ReadAll(io.NewSectionReader(withheld, 0, 1<<20)))).All())
	}
	c := newCustody(ours, must(unix.Dup(int(withheld.Fd()))), nil, slog.New(slog.DiscardHandler))
	defer c.endCustody()
	holdFile := func(key, path string) {
		fd := must(unix.Open(path, unix.O_RDONLY, 0))
		defer unix.Close(fd)
		c.Hold(key, fd)
	}

	holdFile("replaced", "/dev/null")
	holdFile("dropped", "/dev/null")
	for i := range 5000 { // With a wait for each, the test would run out of time.
		holdFile(strconv.Itoa(i), "/dev/null")
		c.Drop(strconv.Itoa(i))
	}
	holdFile("replaced", "/dev/zero")
	holdFile("new", "/dev/zero")
	c.Drop("dropped")
	c.mu.Lock()
	if keys := listed(); len(c.waiting) > 4 || len(keys) > 3 || !slices.Contains(keys, "replaced") || !slices.Contains(keys, "dropped") {
		t.Errorf("%d keys wait, and these are listed: %q", len(c.waiting), keys)
	}
	c.mu.Unlock()

	var mu sync.Mutex
	held := map[string]string{}
	must(rpc.FileConn(theirs)).Start(
		control.Hold.Handle(func(message control.Held) {
			mu.Lock()
			defer mu.Unlock()
			for _, fd := range message.TakeFDs() {
				held[message.Key] = must(os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)))
				_ = unix.Close(fd)
			}
		}),
		control.Drop.Handle(func(key string) {
			mu.Lock()
			defer mu.Unlock()
			delete(held, key)
		}),
	)
	caughtUp := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(held) == 2 && held["replaced"] == "/dev/zero" && held["new"] == "/dev/zero" && len(listed()) == 0
	}
	for deadline := time.Now().Add(time.Minute); !caughtUp(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the keeper never catches up")
		}
	}
}
