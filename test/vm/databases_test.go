//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

// A workload's scripts run in the directory that holds its files.
type workload struct {
	name     string
	prepare  string // runs on the server
	warmUp   string // runs on the client before the measurement
	measured string
	verify   string // runs on the server
}

const (
	createTable = `sqlite3 db 'create table t(id integer primary key, payload blob)'`
	loadTable   = `sqlite3 db 'insert into t select value, zeroblob(200) from generate_series(1, 40000)'`
	sumPayloads = `db 'select sum(length(payload)) from t'`
)

func hasRows(count int) string {
	return fmt.Sprintf(`test "$(sqlite3 db 'pragma quick_check; select count(*) from t' | xargs)" = 'ok %d'`, count)
}

// The table of 40,000 rows takes 8 MiB, in pages of 4 KiB.
func sqliteWorkloads() []workload {
	const fullTable = createTable + "; " + loadTable
	const scan = `test "$(sqlite3 ` + sumPayloads + `)" = 8000000`
	const scanReadOnly = `test "$(sqlite3 -readonly ` + sumPayloads + `)" = 8000000`
	const commits = `seq 200 | sed 's/.*/insert into t values(&, zeroblob(200));/' | sqlite3 -bail db`
	return []workload{
		{name: "sqlite-200-commits", prepare: createTable, measured: commits, verify: hasRows(200)},
		{name: "sqlite-bulk-load", prepare: createTable, measured: loadTable, verify: hasRows(40000)},
		{name: "sqlite-first-scan", prepare: fullTable, measured: scan},
		{name: "sqlite-second-scan", prepare: fullTable, warmUp: scan, measured: scan},
		{name: "sqlite-second-scan-readonly", prepare: fullTable, warmUp: scanReadOnly, measured: scanReadOnly},
	}
}

// hdf5Workloads copy a dataset of 8 MiB, chunk by chunk. HDF5 truncates a file that it creates, as h5py's
// mode "w" does, and opens one that exists with O_RDWR alone, as the modes "r+" and "a" do.
func hdf5Workloads(chunkKiB int) []workload {
	const source = "/local$TRUTH.h5"
	makeSource := fmt.Sprintf(`head -c 8388608 /dev/urandom > raw
		printf '%%s\n' 'PATH data' 'INPUT-CLASS IN' 'INPUT-SIZE 32' 'RANK 1' 'DIMENSION-SIZES 2097152' \
			'OUTPUT-CLASS IN' 'OUTPUT-SIZE 32' 'CHUNKED-DIMENSION-SIZES %d' > layout
		h5import raw -c layout -o %s
		rm raw layout`, chunkKiB*1024/4, source)
	makeFile := makeSource + "; cp " + source + " file.h5"
	const copyIn = "h5copy -i " + source + " -o file.h5 -s data -d copy"
	const copyWithin = "h5copy -i file.h5 -o file.h5 -s data -d copy"
	const verify = "h5diff " + source + " file.h5 data copy; rm " + source
	prefix := fmt.Sprintf("hdf5-%dKiB-chunks-", chunkKiB)
	return []workload{
		{name: prefix + "create", prepare: makeSource, measured: copyIn, verify: verify},
		{name: prefix + "add", prepare: makeFile, measured: copyIn, verify: verify},
		{name: prefix + "read-and-add", prepare: makeFile, measured: copyWithin, verify: verify},
	}
}

// traffic is what the NFS server has done since the guest started.
type traffic struct {
	calls, bytesRead, bytesWritten int64
}

func (g *guest) traffic() (now traffic) {
	counts := g.sh(root, `awk '$1 == "rpc" { calls = $2 } $1 == "io" { io = $2 " " $3 } END { print calls, io }' /proc/net/rpc/nfsd`)
	_, err := fmt.Fscan(strings.NewReader(counts), &now.calls, &now.bytesRead, &now.bytesWritten)
	g.must(err)
	return now
}

// measure runs a workload once on a new client, and adds its traffic to total.
func (w workload) measure(b *testing.B, s subject, total *traffic) {
	g := newExport(b)
	g.sh(root, "mkdir -p /local/export; chmod 1777 /local/export")
	g.sh(owner, "cd $TRUTH; %s", w.prepare)
	g.dataset()
	directory := g.addClient(s, owner)
	g.sh(owner, "cd %s; %s", directory, w.warmUp)

	before := g.traffic()
	b.StartTimer()
	g.sh(owner, "cd %s; %s", directory, w.measured)
	b.StopTimer()
	after := g.traffic()

	g.sh(owner, "cd $TRUTH; %s", w.verify)
	total.calls += after.calls - before.calls
	total.bytesRead += after.bytesRead - before.bytesRead
	total.bytesWritten += after.bytesWritten - before.bytesWritten
}

// BenchmarkDatabasesOverNFS measures programs that open their files with O_RDWR alone, as MPI-IO does,
// and whose reads and writes therefore bypass the NFS client's pages. The seconds are those of the guest's
// emulated processor. The server is on loopback, so a real network adds its round trip to each call.
func BenchmarkDatabasesOverNFS(b *testing.B) {
	workloads := sqliteWorkloads()
	workloads = append(workloads, hdf5Workloads(4)...)
	workloads = append(workloads, hdf5Workloads(1024)...)
	for _, w := range workloads {
		for _, s := range subjects() {
			b.Run(w.name+"/"+s.name, func(b *testing.B) {
				b.StopTimer()
				var total traffic
				for range b.N {
					w.measure(b, s, &total)
				}
				runs := float64(b.N)
				b.ReportMetric(0, "ns/op") // Zero leaves that column out.
				b.ReportMetric(b.Elapsed().Seconds()/runs, "s/op")
				b.ReportMetric(float64(total.calls)/runs, "NFS-calls/op")
				b.ReportMetric(float64(total.bytesRead)/mib/runs, "MiB-read/op")
				b.ReportMetric(float64(total.bytesWritten)/mib/runs, "MiB-written/op")
			})
		}
	}
}
