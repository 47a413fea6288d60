//go:build vm

package vm

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"stagefs/internal/service/control"
	"stagefs/test/load"
)

// The guest's users.
const (
	root  = 0
	owner = 1000
	other = 1001
)

const mib = 1 << 20

// gently keeps a job's busy actors from starving the others of the one emulated processor.
const gently = "-rest=200ms"

// A guest has one directory on the server (truth), the same through NFS (origin), and through
// stagefs (mount). Its scripts find the three in variables of those names, in capitals.
type guest struct {
	testing.TB
	truth, origin, mount, cache string
	nfs, source, options        string
	mounter                     uint32 // whose mount and cache they are
}

func overNFS(t *testing.T, test func(g *guest)) {
	for _, version := range []struct{ number, source string }{{"3", "127.0.0.1:/export"}, {"4.2", "127.0.0.1:/"}} {
		t.Run("v"+version.number, func(t *testing.T) {
			name := rand.Text()[:8]
			local := "/local/" + name
			g := &guest{
				TB: t, truth: "/export/" + name, origin: local + "/nfs/" + name, mount: local + "/mnt", cache: local + "/cache",
				nfs: local + "/nfs", source: version.source, options: "hard,timeo=20,vers=" + version.number, mounter: owner,
			}
			g.sh(root, "mkdir -m 777 $TRUTH $TRUTH/data; mkdir -m 1777 %s; mkdir %s $MOUNT; chown owner $MOUNT", local, g.nfs)
			g.mountNFS()
			t.Cleanup(g.cleanUp)
			test(g)
		})
	}
}

func (g *guest) mountNFS() { g.sh(root, "mount.nfs %s %s -o %s", g.source, g.nfs, g.options) }

// cleanUp also shows that nothing keeps the NFS mount busy once stagefs has gone.
func (g *guest) cleanUp() {
	if g.Failed() {
		g.diagnose()
	}
	g.sh(g.mounter, "stagefs unmount $MOUNT")
	g.eventually("NFS can be unmounted", func() bool { return syscall.Unmount(g.nfs, 0) == nil })
}

// diagnose shows the log, and where in the kernel the threads of stagefs are waiting.
func (g *guest) diagnose() {
	log, _ := os.ReadFile(g.cache + "/stagefs.log")
	status, _ := g.try(g.mounter, "stagefs status")
	waits := map[string]int{}
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*")
	for _, thread := range threads {
		if name, _ := os.ReadFile(thread + "/comm"); string(name) == "stagefs\n" {
			place, _ := os.ReadFile(thread + "/wchan") // Reading its stack would wait for an exec that hangs.
			waits[strings.Split(thread, "/")[2]+" "+string(place)]++
		}
	}
	g.Logf("%s\n%s\nthreads by process and wait: %v", log, status, waits)
}

func (g *guest) command(uid uint32, words ...string) *exec.Cmd {
	command := exec.Command(words[0], words[1:]...)
	command.Env = append(os.Environ(), "HOME=/tmp",
		"TRUTH="+g.truth, "ORIGIN="+g.origin, "MOUNT="+g.mount, "STAGEFS_CACHE_DIR="+g.cache)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	return command
}

func (g *guest) try(uid uint32, script string) (string, error) {
	output, err := g.command(uid, "sh", "-ec", script).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (g *guest) sh(uid uint32, format string, values ...any) string {
	g.Helper()
	script := fmt.Sprintf(format, values...)
	output, err := g.try(uid, script)
	if err != nil {
		g.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

func (g *guest) expect(uid uint32, script, want string) {
	g.Helper()
	if got := g.sh(uid, "%s", script); got != want {
		g.Fatalf("%s: got %q, want %q", script, got, want)
	}
}

func (g *guest) must(err error) {
	g.Helper()
	if err != nil {
		g.Fatal(err)
	}
}

func (g *guest) eventually(what string, holds func() bool) {
	g.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Second / 2) {
		if time.Now().After(deadline) {
			g.Fatalf("not within a minute: %s", what)
		}
	}
}

// dataset makes files on the server, and waits until they are old enough to be cached.
func (g *guest) dataset(sizes ...int) {
	for i, size := range sizes {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		g.must(os.WriteFile(fmt.Sprintf("%s/data/shard-%02d", g.truth, i), data, 0o644))
	}
	time.Sleep(2200 * time.Millisecond)
}

// checkDataset reads every file through the mount, and then empties the kernel's caches.
func (g *guest) checkDataset() {
	g.Helper()
	g.sh(owner, "cd $TRUTH; for name in data/*; do cmp $name $MOUNT/$name; done")
	g.sh(root, "echo 1 > /proc/sys/vm/drop_caches")
}

func (g *guest) startJob(flags ...string) *load.Job {
	g.Helper()
	return load.Start(g, g.command(owner, append(append([]string{"loadgen", gently}, flags...), g.mount, g.truth)...))
}

func (g *guest) status() (status control.Status) {
	g.Helper()
	g.eventually("status lists a mount", func() bool {
		output, err := g.command(g.mounter, "stagefs", "status", "--json").Output()
		return err == nil && json.Unmarshal(output, &status) == nil && len(status.Mounts) > 0
	})
	return status
}

// servedBytes is what the NFS server has read for its clients.
func (g *guest) servedBytes() string {
	return g.sh(root, "awk '$1 == \"io\" { print $2 }' /proc/net/rpc/nfsd")
}

func (g *guest) expectNoLeftovers() {
	g.Helper()
	g.eventually("no .nfs or hidden file is left on the server", func() bool {
		clean := true
		_ = filepath.WalkDir(g.truth, func(path string, _ fs.DirEntry, _ error) error {
			clean = clean && !strings.HasPrefix(filepath.Base(path), ".")
			return nil
		})
		return clean
	})
}
