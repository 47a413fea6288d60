package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
	"stagefs/internal/service/mounts"
)

const takeoverLimit = 15 * time.Second

var sample = bytes.Repeat([]byte("stagefs\n"), 1024)

// examineTakeover runs a real job, with an origin and a cache of its own, that kills its server.
func examineTakeover(r Request) []finding {
	findings, err := runProbe("takeover", r, takeoverLimit+probeLimit, syscall.SysProcAttr{})
	if err != nil {
		return []finding{found(failure, takeoverTopic, fmt.Sprint("a trial job failed, and so would caching for yours: ", err)).
			fix("ask an admin for /dev/fuse, with user namespaces or fusermount3. If the lines above show those working, report this as a bug")}
	}
	return findings
}

func probeTakeover(r Request) ([]finding, error) {
	dir, err := trialDirectory(r)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // The job's mount is in its own namespace or its own root directory.
	origin, cache := filepath.Join(dir, "origin"), filepath.Join(dir, "cache")
	if err := errors.Join(os.Mkdir(origin, 0o700), os.WriteFile(filepath.Join(origin, "sample"), sample, 0o600)); err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	job := []string{
		"run", origin + ":ro", "--quiet", "--cache-dir=" + cache, "--cache-size=16M", "--scratch=none", "--trace-dir=none",
		"--stage-in=", "--log-file=" + filepath.Join(dir, "log"), "--", program,
	}
	trial := Request{Cache: control.CacheSpec{Dir: control.Path(cache)}, Origins: []control.Path{control.Path(origin)}}
	return collect(exec.Command(program, append(job, probeArguments("kill", trial)...)...), takeoverLimit)
}

// probeKill is that job's command.
func probeKill(r Request) ([]finding, error) {
	path := filepath.Join(os.Getenv("STAGEFS_ROOT"), string(r.Origins[0]), "sample")
	mount, _, mounted, err := mounts.Find(path)
	// The probe kills a server, so it accepts no mount but that of a trial cache.
	isTrial := mount.Source == string(r.Cache.Dir) && strings.Contains(mount.Source, "/"+trialPrefix)
	if err != nil || !mounted || !isTrial {
		return nil, errors.New("nothing was mounted")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	ctx, cancel := context.WithTimeout(context.Background(), probeLimit)
	defer cancel()
	server, err := control.MountAddress(mount.Device).Dial(ctx, uint32(os.Geteuid()))
	if err != nil {
		return nil, err
	}
	defer server.Close()
	if server.Peer.Pid <= 0 {
		return nil, errors.New("its server is in another PID namespace")
	}
	began := time.Now()
	if err := unix.Kill(int(server.Peer.Pid), unix.SIGKILL); err != nil {
		return nil, err
	}
	server.Serve() // This returns once the server has died and its socket is closed.
	got, err := io.ReadAll(file)
	if err != nil || !bytes.Equal(got, sample) {
		return nil, errors.Join(errors.New("an open file did not survive a kill of the server"), err)
	}
	return []finding{found(good, takeoverTopic, fmt.Sprintf("a trial job's server was killed and replaced in %v with no failed read, so your jobs survive that too",
		time.Since(began).Round(time.Millisecond)))}, nil
}
