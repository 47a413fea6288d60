package writes

import (
	"fmt"
	"strings"
	"testing"

	"stagefs/test/node"
)

// sampleTree makes a directory with what archivers care about: modes, times, links and holes.
func sampleTree(n *node.Node) string {
	tree := n.UserDir("tree")
	n.Sh(tree, `mkdir -p src/deep empty; for i in $(seq 25); do seq $((i * 50)) > src/file$i; done
		head -c 1500K /dev/urandom > model.pt; cp model.pt src/deep/blob; truncate -s 2M sparse; echo > 'odd name'
		ln src/file1 hard; ln -s src/file2 soft; chmod 444 model.pt; chmod 700 src/deep; find . -exec touch -h -d @1000000000 {} +`)
	return tree
}

const describe = `find . -mindepth 1 ! -type d -printf '%p %y %m %n %s %T@ %l\n' -o -printf '%p %m %T@\n' | sort; find . -type f -exec cksum {} + | sort`

// checkCopies wants the directory "copy" to be the tree, in the mount and then on the origin.
func checkCopies(t *testing.T, n *node.Node, tree string) {
	t.Helper()
	want := n.Sh(tree, describe)
	if got := n.Sh(n.Path("copy"), describe); got != want {
		t.Errorf("the mount holds\n%swant\n%s", got, want)
	}
	n.Unmount()
	if got := n.Sh(n.BackingPath("copy"), describe); got != want {
		t.Errorf("the origin holds\n%swant\n%s", got, want)
	}
}

func TestTarPacksAndUnpacks(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		tree := sampleTree(n)
		n.Mount(ttl).Sh(n.Mnt, `tar -czSf first.tar.gz -C "$1" .; mkdir unpacked copy; tar -xpf first.tar.gz -C unpacked
			tar -cf - -C unpacked . | tar -xpf - -C copy; tar -df first.tar.gz -C copy; rm -r unpacked`, tree)
		checkCopies(t, n, tree)
	})
}

func TestRsyncMirrorsAndUpdates(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Need("rsync")
		tree := sampleTree(n)
		n.Mount(ttl).Sh(tree, `rsync -aHS ./ "$1"; rm src/file3; echo more >> src/deep/blob; echo more >> src/file9
			find . -exec touch -h -d @1000000001 {} +; rsync -aH --delete --inplace --no-whole-file ./ "$1"`, n.Path("copy"))
		if left := n.Sh(tree, `rsync -aHcin --delete ./ "$1"`, n.Path("copy")); left != "" {
			t.Errorf("rsync still finds differences:\n%s", left)
		}
		checkCopies(t, n, tree)
	})
}

func TestGitCommitsClonesAndRepacks(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) {
		n.Need("git")
		const setup = `export GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_NAME=test GIT_COMMITTER_NAME=test EMAIL=test@localhost; `
		got := n.Mount(ttl).Sh(n.Mnt, setup+`git init -q -b main a; cd a; cp -r "$1"/model.pt "$1"/src/file1? .; git add .; git commit -qm one
			git checkout -qb side; git mv file10 moved; chmod +w model.pt; echo new > model.pt; git commit -qam two
			git checkout -q main; git merge -q side; git gc -q; git clone -q . ../b; git -C ../b status --short; git status --short; cat ../b/model.pt`,
			sampleTree(n))
		if got != "new\n" {
			t.Errorf("git printed %q", got)
		}
		n.Unmount()
		if got := n.Sh(n.Backing, setup+"cd b; git fsck --strict; git status --short; git rev-list --count HEAD"); got != "2\n" {
			t.Errorf("on the origin, git printed %q", got)
		}
	})
}

func insertTogether(t *testing.T, n *node.Node, mode string, mounts ...*node.Node) {
	n.Need("sqlite3")
	n.Exec("sqlite3", n.Path("runs.db"), "pragma journal_mode="+mode+"; create table t(x)")
	n.Together(len(mounts), func(worker int) error {
		writer := n.Command("sqlite3", "-bail", "-cmd", ".timeout 60000", mounts[worker].Path("runs.db"))
		writer.Stdin = strings.NewReader(strings.Repeat("insert into t values (randomblob(1000));\n", 15))
		if output, err := writer.CombinedOutput(); err != nil {
			return fmt.Errorf("sqlite3: %w: %s", err, output)
		}
		return nil
	})
	got := n.Exec("sqlite3", n.BackingPath("runs.db"), "pragma integrity_check; select count(*) from t").Stdout
	if want := fmt.Sprintf("ok\n%d\n", 15*len(mounts)); got != want {
		t.Errorf("the database says %q, not %q", got, want)
	}
}

func TestSQLiteWritersShareAWriteAheadLog(t *testing.T) {
	eachTTL(t, func(t *testing.T, n *node.Node, ttl string) { insertTogether(t, n.Mount(ttl), "wal", n, n, n, n) })
}

func TestSQLiteWritersOnTwoNodesShareARollbackJournal(t *testing.T) {
	node.Run(t, func(n *node.Node) { insertTogether(t, n.Mount(), "delete", n, n, n.Neighbour().Mount()) })
}

func TestFioVerifiesWhatItWrote(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Need("fio")
		const job = `fio --output=/dev/stderr --size=3M --bsrange=4k-256k --verify=crc32c --verify_fatal=1 --verify_state_save=0 --rw=randwrite "$@" \
			--name=plain --ioengine=psync --name=mapped --ioengine=mmap --name=direct --direct=1 --ioengine=libaio --iodepth=4 \
			--name=atomic --filename=model.pt --ioengine=psync`
		n.Mount("--cache-size=8M").Sh(n.Mnt, job)
		n.Touched()
		n.Settle()
		n.Sh(n.Mnt, job, "--verify_only")
		n.Unmount()
		n.Sh(n.Backing, job, "--verify_only")
	})
}
