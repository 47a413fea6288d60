package node

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Processes maps each live process of the sandbox to its command line, leaving out zombies,
// the test itself, its init and the origins.
func Processes() map[int]string {
	found := map[int]string{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		end := strings.LastIndex(string(stat), ") ")
		if end < 0 || stat[end+2] == 'Z' || pid == 1 || pid == os.Getpid() || strings.Contains(string(stat), "(slowstore)") {
			continue
		}
		line, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
		found[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
	}
	return found
}

// SharedMemory lists a process's descriptors of the memory that has word in its name.
func SharedMemory(pid int, word string) (paths []string) {
	all, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range all {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:") && strings.Contains(target, word) {
			paths = append(paths, path)
		}
	}
	return paths
}

// KillAll does to some of Processes what a scheduler does to a job. None gets to see another die.
func (*Node) KillAll(victims map[int]string) {
	for _, signal := range []unix.Signal{unix.SIGSTOP, unix.SIGKILL} {
		for pid := range victims {
			_ = unix.Kill(pid, signal) // It may have ended by itself.
		}
	}
}

// WaitForNoProcesses ends the test unless every process that it started goes away.
func (n *Node) WaitForNoProcesses() {
	n.t.Helper()
	for deadline := time.Now().Add(Patience); len(Processes()) > 0; time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("processes are left:\n%s", interrogate())
		}
	}
}

// Log is the cache's log so far, or nothing.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.Cache, "stagefs.log"))
	return string(text)
}

// logs joins the logs of every cache on the disk.
func (n *Node) logs() string {
	var all strings.Builder
	paths, _ := filepath.Glob(filepath.Join(n.Disk, "*", "stagefs.log*"))
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			text, _ := os.ReadFile(path)
			fmt.Fprintf(&all, "%s:\n%s\n", path, text)
		}
	}
	return all.String()
}

var crashed = regexp.MustCompile(`(?m)^(panic|fatal error): |\bpanic=|msg="?panic|goroutine \d+ \[running`)

// inspect fails a test in which a stagefs process raced or crashed, and shows a failed test's logs.
func (n *Node) inspect() {
	reports, _ := filepath.Glob(filepath.Join(n.Root, "races", "*"))
	for _, path := range reports {
		report, _ := os.ReadFile(path)
		n.t.Errorf("a data race:\n%s", report)
	}
	logs := n.logs()
	if crashed.MatchString(logs) {
		n.t.Errorf("stagefs panicked")
	}
	if n.t.Failed() && logs != "" {
		n.t.Logf("%s", logs)
	}
}

// giveUp ends a hung test with the stacks of the test and of every stagefs process.
func (n *Node) giveUp(limit time.Duration) {
	fmt.Printf("no end after %v\n", limit)
	_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
	fmt.Println(interrogate(), n.logs())
	os.Exit(1)
}

// interrogate says where each process waits, and ends those of stagefs, which log their stacks.
func interrogate() string {
	var places strings.Builder
	for pid, line := range Processes() {
		place, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", pid))
		fmt.Fprintf(&places, "%d, in %s: %s\n", pid, place, line)
		if program, _, _ := strings.Cut(line, " "); strings.Contains(filepath.Base(program), "stagefs") {
			_ = unix.Kill(pid, unix.SIGQUIT)
		}
	}
	time.Sleep(time.Second)
	return places.String()
}
