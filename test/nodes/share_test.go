package nodes

import (
	"os"
	"strings"
	"testing"

	"stagefs/test/node"
)

func TestNodesFetchAModelOnceAndLeaveNothing(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 24*MiB + 17
		n.Put("a model+%41", size)
		job := node.Sharing{Node: n, ID: "job", Size: 3}
		tasks := startAll(job)
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum a*", tasks...) }), size*5/4)

		var fetched, received, served int64
		for _, task := range tasks {
			status := task.status()
			fetched += status.FetchedBytes
			received += status.Share.ReceivedBytes
			served += status.Share.ServedBytes
		}
		if fetched+received != 3*size || served < size {
			t.Errorf("the nodes count %d bytes fetched, %d received and %d served, of %d each", fetched, received, served, size)
		}
		mentions(n, n.Stagefs("status", "--cache-dir", job.Cache(0)).Stdout, "2 of 2 met", "from peers")
		mentions(n, n.Stagefs("status", "--prometheus", "--cache-dir", job.Cache(0)).Stdout,
			"stagefs_share_received_bytes_total", "stagefs_share_served_bytes_total", "stagefs_share_peers_lost")
		for _, task := range tasks {
			mentions(n, task.end(), "from peers", "served to them")
		}
		n.WaitForNoProcesses()
		n.CheckLists(job.Dir())
	})
}

// No later ctime shows that the file has come to rest, so what is fetched at once has to be read twice.
func TestNodesShareTheNewestFileOfAnOriginWithWholeSeconds(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 24 * MiB
		n.Put("model", size)
		n.Network(node.Net{"coarse": 1})
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 3})
		fetched := n.Fetched(func() {
			check("cksum model", tasks...)
			for _, task := range tasks {
				task.end()
			}
		})
		atMost(n, "bytes from the origin", fetched, 2*size)
	})
}

func TestNodesAskAboutEachSmallFileOnce(t *testing.T) {
	for _, mode := range []string{":ro", ":static"} {
		t.Run(mode, func(t *testing.T) {
			onNode(t, func(n *node.Node) {
				const files = 150
				n.Dataset("env/lib", files, 8*KiB)
				n.PutBytes("env/empty \xff", nil)
				n.As(0).Sh(n.Backing, "ln -s lib env/link; echo no > env/secret; chmod 0 env/secret")
				n.Touched()
				tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 3}, n.Origin+mode)
				const read = "cat env/link/* env/empty* env/missing | cksum; stat -c '%n %i %s %Y %a' env/lib/* | cksum"
				check(read, tasks[0])
				listings := n.Cost("opendir", func() {
					atMost(n, "opens for two more nodes", n.Cost("open", func() { check(read, tasks[1:]...) }), files/5)
				})
				atMost(n, "directories opened for them", listings, 1)
				if node.RealRoot() {
					check("cat env/secret", tasks...)
				}
			})
		})
	}
}

func TestAChangeShowsOnEveryNodeWithinTheTTL(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := n.Dataset("data", 20, 8*KiB)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 2}, n.Origin+":ro", "--ttl=1s")
		const read = "cat data/* | cksum"
		check(read, tasks...)
		for _, name := range names {
			n.Put(name, 8*KiB)
		}
		n.Put("data/new", KiB)
		n.Settle() // This outlasts the TTL.
		check(read, tasks...)
	})
}

func TestEvictShowsAChangeThatThePeersHaveNotSeen(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := n.Dataset("data", 20, 8*KiB)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 2}, n.Origin+":static")
		const read = "cat data/* | cksum"
		check(read, tasks...)
		for _, name := range names {
			n.Put(name, 8*KiB)
		}
		n.Settle()
		tasks[0].do("stagefs evict " + n.Origin + "/data")
		check(read, tasks[0])
	})
}

func TestADatasetLargerThanOneCacheIsSpreadOverTheNodes(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		n.Dataset("train", 24, 2*MiB)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 4}, n.Origin+":ro", "--cache-size=44MiB")
		const epoch = "cat train/* | cksum"
		check(epoch, tasks...)
		atMost(n, "bytes from the origin in the second epoch", n.Fetched(func() { check(epoch, tasks...) }), 6*MiB)
	})
}

func TestAPeersRequestsEvictNothing(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		n.Put("mine", 4*MiB)
		n.Put("theirs", 32*MiB)
		job := node.Sharing{Node: n, ID: "job", Size: 2}
		n.Settle()
		alone := []string{"run", n.Origin + ":ro", "--cache-dir", job.Cache(0), "--cache-size=8MiB", "--", "cksum", n.Origin + "/mine"}
		n.Stagefs(alone...)
		tasks := startAll(job, n.Origin+":ro", "--cache-size=8MiB")
		for range 3 {
			check("dd if=theirs bs=1M iflag=nocache status=none | cksum", tasks[1])
		}
		if tasks[0].status().Share.ServedBytes < 8*MiB {
			t.Error("the node was asked for too little to need room")
		}
		for _, task := range tasks {
			task.end()
		}
		atMost(n, "bytes fetched again", n.Fetched(func() { n.Stagefs(alone...) }), 0)
	})
}

func TestAnOriginThatIsOneFileIsShared(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 12 * MiB
		n.Put("image.sif", size)
		tasks := startAll(node.Sharing{Node: n, ID: "job", Size: 2}, n.Origin+"/image.sif:ro")
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum image.sif", tasks...) }), size*5/4)
	})
}

// inOneStep makes the tasks that start from now on those of one step. Their caches keep the nodes apart.
func inOneStep(n *node.Node) {
	for name, value := range map[string]string{"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "2"} {
		n.Must(os.Setenv(name, value))
	}
}

func TestANodesSecondRunSharesWhicheverRunTheOthersAreIn(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 16 * MiB
		n.Put("model", size)
		job := node.Sharing{Node: n, ID: "job", Size: 3}
		tasks := startAll(job)
		for rank := range tasks {
			tasks[rank].end()
			tasks[rank] = start(job, rank)
			tasks[rank].awaitPeers(job.Size - 1)
		}
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum model", tasks...) }), size*5/4)
		for _, task := range tasks {
			task.end()
		}
		n.CheckLists(job.Dir())
	})
}

func TestANodesSecondRunTakesNoOlderNewsFromAPeerInItsFirst(t *testing.T) {
	onNode(t, func(n *node.Node) {
		names := n.Dataset("data", 20, 8*KiB)
		job := node.Sharing{Node: n, ID: "job", Size: 2}
		tasks := startAll(job, n.Origin+":static")
		const read = "cat data/* | cksum"
		check(read, tasks...)
		tasks[0].end()
		for _, name := range names {
			n.Put(name, 8*KiB)
		}
		n.Settle()
		again := start(job, 0, n.Origin+":static")
		again.awaitPeers(1)
		check(read, again)
	})
}

func TestTheTasksOfANodeAreOneMemberThatOutlivesTheFirst(t *testing.T) {
	atFullSpeed(t, func(n *node.Node) {
		const size = 16 * MiB
		n.Put("first", size)
		n.Put("second", size)
		inOneStep(n)
		job := node.Sharing{Node: n, ID: "job", Size: 2}
		tasks := startAll(job)
		secondTask := start(job, 0)
		secondTask.do("true")
		atMost(n, "bytes from the origin", n.Fetched(func() { check("cksum first", secondTask, tasks[0], tasks[1]) }), size*5/4)
		if ports := listeningPorts(n); len(ports) != 4 {
			t.Errorf("two members listen on %v", ports)
		}
		tasks[0].end()
		served := secondTask.status().Share.ServedBytes
		check("cksum second", secondTask, tasks[1])
		if secondTask.status().Share.ServedBytes == served {
			t.Error("the node answers no more")
		}
		secondTask.end()
		tasks[1].end()
		n.CheckLists(job.Dir())
	})
}

func TestTwoJobsOnTheSameNodesDoNotMix(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.Put("model", 8*MiB)
		n.Settle()
		one := start(node.Sharing{Node: n, ID: "one", Size: 2}, 0)
		other := start(node.Sharing{Node: n, ID: "other", Size: 2}, 1)
		check("cksum model", one, other)
		for _, task := range []*task{one, other} {
			n.Eventually("the node gives up on the other", func() bool { return task.status().Share.Fault != "" })
			if share := task.status().Share; share.PeersMet != 0 || share.ReceivedBytes != 0 {
				t.Errorf("it has met another job: %+v", share)
			}
			mentions(n, task.end(), "warning: nothing was shared", "--share-dir")
		}
	})
}

func TestAJobThatCannotShareRunsAfterOneWarning(t *testing.T) {
	onNode(t, func(n *node.Node) {
		n.PutBytes("file", []byte("bytes"))
		job := node.Sharing{Node: n, ID: "job", Size: 2}
		for phrase, c := range map[string]struct{ variable, mode, flag string }{
			"only one":           {"STAGEFS_SHARE_SIZE=1", ":ro", "--share"},
			"srun":               {"STAGEFS_SHARE_ID=", ":ro", "--share"},
			"STAGEFS_SHARE_RANK": {"STAGEFS_SHARE_RANK=2", ":ro", "--share"},
			":static":            {"SLURM_JOB_ID=", ":rw", "--share"},
			"--share-interface":  {"SLURM_JOB_ID=", ":ro", "--share-interface=none0"},
			"--share-dir":        {"SLURM_JOB_ID=", ":ro", "--share-dir=/dev/null/share"},
		} {
			task := job.Task(0, "cat file", n.Origin+c.mode, "--quiet", c.flag)
			task.Env = append(task.Env, "SLURM_JOB_ID=", c.variable)
			result := n.Succeed(task)
			if result.Stdout != "bytes" || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, phrase) {
				t.Errorf("%v: want the file and one warning with %q, got %+v", c, phrase, result)
			}
		}
	})
}
