package fs

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/cache"
	"stagefs/internal/origin"
	"stagefs/internal/rpc"
)

// dropCounter is a keeper that remembers what it is told to let go of.
type dropCounter struct {
	Keeper
	dropped []string
}

func (k *dropCounter) Drop(key string) { k.dropped = append(k.dropped, key) }

// The keeper tries another server next, which needs the open files.
func TestAServerThatCannotStartLeavesTheKeeperItsOpenFiles(t *testing.T) {
	must := func(fd int, err error) int {
		if err != nil {
			t.Fatal(err)
		}
		return fd
	}
	dir, log, keeper := t.TempDir(), slog.New(slog.DiscardHandler), &dropCounter{}
	openDir := func() int { return must(unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)) }
	noLedger := func(context.Context) (*rpc.Conn, error) { return nil, errors.New("no ledger") }
	client := cache.Connect(cache.Options{Dir: dir, ID: "mount", Log: log, Dial: noLedger})
	defer client.Close()

	_, err := Start(Config{
		Origin: origin.New(origin.Config{Root: openDir(), Path: dir, Log: log}), OriginPath: dir,
		Cache: client, Keeper: keeper, Log: log,
		Device: openDir(), Requests: openDir(), Journal: must(unix.MemfdCreate("journal", unix.MFD_CLOEXEC)),
		Held: map[string]int{"handle/1": openDir()},
	})
	if err == nil {
		t.Fatal("a server started without a FUSE connection")
	}
	if len(keeper.dropped) > 0 {
		t.Errorf("the keeper was told to drop %q", keeper.dropped)
	}
}
