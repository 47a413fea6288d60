// Command slowstore shows a local directory as network storage would: with a
// round trip on every call, limited bandwidth, counters, and faults on demand.
//
//	slowstore BACKING MOUNTPOINT SOCKET [SETTING=VALUE ...]
//
// SOCKET takes one line of settings (it may be empty) per connection and answers
// with the counters as JSON. The settings are listed on the type of that name.
package main

import (
	"bufio"
	"encoding/json"
	"log"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: slowstore BACKING MOUNTPOINT SOCKET [SETTING=VALUE ...]")
	}
	syscall.Umask(0)
	link := newNetwork()
	must(link.configure(os.Args[4:]))

	root, err := fs.NewLoopbackRoot(os.Args[1])
	must(err)
	attrTTL := time.Duration(link.current().AttrMs) * time.Millisecond
	name := "slowstore"
	if link.current().SSHFS != 0 {
		name = "sshfs"
	}
	opts := &fs.Options{
		AttrTimeout: &attrTTL, EntryTimeout: &attrTTL, NullPermissions: true,
		MountOptions: fuse.MountOptions{
			Name: name, AllowOther: os.Geteuid() == 0, DirectMount: true, EnableLocks: link.current().NoLocks == 0,
			Options: []string{"default_permissions"}, MaxWrite: 1 << 20, MaxBackground: 256,
			DisabledCapabilities: fuse.CAP_PASSTHROUGH, DisableSplice: true,
		},
	}
	server, err := fuse.NewServer(&lustre{store: &store{RawFileSystem: fs.NewNodeFS(root, opts), link: link}}, os.Args[2], &opts.MountOptions)
	must(err)
	go server.Serve()
	must(server.WaitMount())

	listener, err := net.Listen("unix", os.Args[3])
	must(err)
	go serveControl(listener, link)
	server.Wait()
}

func serveControl(listener net.Listener, link *network) {
	for {
		conn, err := listener.Accept()
		must(err)
		line, _ := bufio.NewReader(conn).ReadString('\n')
		var reply any
		if err := link.configure(strings.Fields(line)); err != nil {
			reply = map[string]string{"error": err.Error()}
		} else {
			reply = link.counters()
		}
		if err := json.NewEncoder(conn).Encode(reply); err != nil {
			log.Print(err)
		}
		conn.Close()
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
