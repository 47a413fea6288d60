//go:build apps

package apps

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stagefs/test/node"
)

func TestTwoMPIRanksWithACacheEachReadEachOthersBlocks(t *testing.T) {
	node.RunFor(t, 2*time.Minute, func(n *node.Node) {
		script, err := filepath.Abs("ranks.py")
		n.Must(err)
		// The sandbox has no network but loopback.
		args := []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"}
		for i, each := range []*node.Node{n, n.Neighbour()} {
			if i > 0 {
				args = append(args, ":")
			}
			// With -m mpi4py an exception ends both ranks. Without it the other would wait for ever.
			args = append(args, "-n", "1", os.Getenv("APPS_PYTHON"), "-B", "-m", "mpi4py", script, each.Mount().Mnt)
		}
		mpiexec := filepath.Join(filepath.Dir(os.Getenv("APPS_PYTHON")), "mpiexec")
		if said := n.Exec(mpiexec, args...).Stdout; strings.Count(said, "of 2 is done") != 2 {
			t.Errorf("the ranks said %q", said)
		}
	})
}

func TestAnHDF5LiveReaderSeesTheRowsThatAnotherNodeAdds(t *testing.T) {
	node.RunFor(t, 8*time.Minute, func(n *node.Node) {
		writer := job(n, "write_live", n.Neighbour().Mount().Mnt)
		writer.Stderr = os.Stderr
		orders, err := writer.StdinPipe()
		n.Must(err)
		output, err := writer.StdoutPipe()
		n.Must(err)
		n.Must(writer.Start())
		if !bufio.NewScanner(output).Scan() {
			t.Fatal("the writer did not start")
		}
		rest(n) // The reader opens a file that looks finished.

		// The writer adds a row for each line that the reader prints.
		reader := job(n, "read_live", n.Mount().Mnt)
		reader.Stdout, reader.Stderr = orders, os.Stderr
		if err := reader.Run(); err != nil {
			t.Errorf("the reader: %v", err)
		}
		n.Must(orders.Close())
		n.Must(writer.Wait())
	})
}
