package nodes

import (
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"stagefs/test/node"
)

// listeningPorts lists the TCP listeners in the sandbox's own network namespace.
func listeningPorts(n *node.Node) (addresses []string) {
	proc, err := procfs.NewDefaultFS()
	n.Must(err)
	sockets, err := proc.NetTCP() //nolint:staticcheck // Netlink is for tables far larger than a sandbox has.
	n.Must(err)
	sockets6, _ := proc.NetTCP6() //nolint:staticcheck // Likewise. The kernel may have no IPv6.
	const listening = 10
	for _, socket := range append(sockets, sockets6...) {
		if socket.St != listening {
			continue
		}
		if !socket.LocalAddr.IsLoopback() {
			n.T().Fatalf("something listens on %v", socket.LocalAddr)
		}
		addresses = append(addresses, net.JoinHostPort(socket.LocalAddr.String(), fmt.Sprint(socket.LocalPort)))
	}
	return addresses
}

func TestWithoutShareNoPortIsOpened(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("model", 2*MiB)
		alone := start(node.Sharing{Node: n, ID: "job", Size: 2}, 0, n.Origin+":ro", "--share=false")
		check("cksum model", alone)
		if ports := listeningPorts(n); len(ports) > 0 {
			t.Errorf("it listens on %v", ports)
		}
	})
}

func TestAClientWithoutTheKeyGetsNothing(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 8 * MiB
		n.Put("model", size)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 2})
		ports := listeningPorts(n)
		if len(ports) != 4 {
			t.Fatalf("two members listen on %v", ports)
		}
		for _, address := range ports {
			conn, err := net.Dial("tcp", address)
			n.Must(err)
			n.Must(conn.SetDeadline(time.Now().Add(node.Patience)))
			client := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
			_, _ = io.WriteString(client, "GET /stagefs/2/x HTTP/1.0\r\n\r\n")
			if reply, err := io.ReadAll(client); err == nil || len(reply) > 0 {
				t.Errorf("%s gave %q, %v", address, reply, err)
			}
			_ = client.Close()
		}
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum model", tasks...) }), size*5/4)
	})
}

func TestAMemberThatIsKilledOrStoppedInMidReadCostsSpeedOnly(t *testing.T) {
	faults := map[string]func(n *node.Node, family map[int]string){
		"killed":  (*node.Node).KillAll,
		"stopped": func(n *node.Node, family map[int]string) { n.Suspend(slices.Collect(maps.Keys(family))...) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				n.Put("model", 32*MiB)
				n.Dataset("env", 40, KiB)
				job := node.Sharing{Node: n, ID: "job", Size: 3}
				tasks := startAll(job)
				check("head -c 1M model | cksum", tasks...)
				fault(n, node.Family(tasks[0].command.Process.Pid))
				check("cat model env/* | cksum", tasks[1:]...)
				for _, task := range tasks[1:] {
					if lost := task.status().Share.PeersLost; lost == 0 {
						t.Error("no peer is counted as lost")
					}
				}
				for _, task := range tasks[1:] {
					task.end()
				}
				n.CheckLists(job.Dir())
			})
		})
	}
}

func TestALateMemberIsNotWaitedForAndSharesOnceItComes(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 16 * MiB
		n.Put("first", size)
		n.Put("second", size)
		n.Settle()
		job := node.Sharing{Node: n, ID: "job", Size: 2}
		early := start(job, 1)
		check("cksum first", early)
		late := start(job, 0)
		late.awaitPeers(1)
		early.awaitPeers(1)
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum first second", early, late) }), 2*size)
	})
}

func TestAServerThatIsReplacedSharesAgain(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		n.Put("model", 16*MiB)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 2})
		n.KillAll(map[int]string{tasks[0].status().ServerPID: "server"})
		tasks[0].do("ls")
		tasks[0].awaitPeers(1)
		check("cksum model", tasks...)
		if share := tasks[0].status().Share; share.ReceivedBytes == 0 {
			t.Errorf("the new server has asked no peer: %+v", share)
		}
	})
}
