//go:build origins

package origins

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

func TestGlusterFS(t *testing.T) {
	testOn(t, system{name: "glusterfs", servers: `^\S*glusterfsd `, revivable: `^\S*glusterfsd `, hasCtime: true})
}

func TestMooseFS(t *testing.T) {
	testOn(t, system{name: "moosefs", servers: `^mfs(master|chunkserver) `, revivable: `^mfsmaster `, hasCtime: true, locksRefreshData: true})
}

func TestCephFS(t *testing.T) {
	testOn(t, system{name: "cephfs", servers: `^ceph-(mon|osd|mds) `, revivable: `^ceph-mds `, hasCtime: true})
}

func TestSSHFS(t *testing.T) {
	testOn(t, system{name: "sshfs", servers: `^\S*sshd`, revivable: `^\S*sshd`})
}

// whileHealthy are the tests that can share the servers.
var whileHealthy = []func(site){
	aJobReadsWhatTheBareClientDoesAndTheNextFetchesNothing,
	everydayCommandsGiveWhatTheBareClientDoes,
	aSaveReplacesTheOldFileOnlyWhenItIsWhole,
	stagedOutResultsAreThoseOfTheBareClient,
	theNextOpenSeesAnotherClientsChange,
	aReplacementThatKeepsSizeAndMtimeShows,
	anEditUnderAReaderLeavesNoMixForTheNextJob,
	aLockKeepsTheOtherClientOutIfTheBareClientsDoes,
	aCounterUnderALockIsRightIfTheBareClientsIs,
	twoNodesShareTheNewestFile,
}

// inOutages are the tests that stop the servers.
var inOutages = []func(site){
	cachedFilesAreReadWhileTheServersAreSilent,
	aFirstReadWaitsForServersThatWereKilled,
	aSaveThatMeetsKilledServersIsWholeOrFails,
}

func testOn(t *testing.T, kind system) {
	node.Run(t, func(n *node.Node) {
		s := startSite(t, n, kind)
		t.Run("healthy", func(t *testing.T) {
			for _, test := range whileHealthy {
				t.Run(nameOf(test), func(t *testing.T) {
					t.Parallel()
					test(s.forTest(t))
				})
			}
		})
		t.Run("outage", func(t *testing.T) {
			for _, test := range inOutages {
				t.Run(nameOf(test), func(t *testing.T) { test(s.forTest(t)) })
				if t.Failed() { // The servers may still be down.
					return
				}
			}
		})
	})
}

func nameOf(test func(site)) string {
	full := runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name()
	return full[strings.LastIndex(full, ".")+1:]
}
