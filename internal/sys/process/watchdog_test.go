package process

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAWatchedProcessLivesWhileItRunsAndDiesOnceItIsStopped(t *testing.T) {
	const limit = time.Second
	if os.Getenv("WATCHED") != "" {
		if err := DieIfSuspended(limit); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * limit)
		_, _ = os.Stdout.WriteString("alive")
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
		time.Sleep(time.Hour)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], "-test.run="+t.Name())
	child.Env = append(os.Environ(), "WATCHED=1")
	said, err := child.Output()
	if string(said) != "alive" || ctx.Err() != nil {
		t.Errorf("it said %q, and ended with %v and %v", said, err, ctx.Err())
	}
}
