// Package node is one compute node in a box, for black-box tests and benchmarks: a slow
// origin, a local disk, and the built stagefs on PATH.
//
//	func TestMain(m *testing.M) { node.Main(m) }
//
//	func TestAWarmReadFetchesNothing(t *testing.T) {
//		node.Run(t, func(n *node.Node) {
//			names := n.Dataset("train", 4, node.MiB)
//			n.Mount("--cache-size=64M")
//			n.Check(names...)
//			n.CheckWarm(names...)
//		})
//	}
//
// [Run] starts the test binary again for that one test, in new mount, PID, UTS, IPC and network
// namespaces with an empty /run. Whatever the test mounts or starts ends with it, so it need
// not clean up. Code before Run executes twice, outside and inside. Tests run in parallel.
// A data race or a panic in any stagefs process fails the test, and a failure shows the logs.
//
// A plain user's tests run as root of a user namespace, and those that need more are skipped.
// With CI=true a skip is a failure. Go cannot tell that a test depends on the program it
// builds, so pass -count=1. Three more variables are read:
//
//	NODE_BIN=DIR   use the stagefs, slowstore, workload and loadgen in DIR; build nothing
//	NODE_RACE=RE   under -race, only the tests whose names match get a stagefs with the detector
//	NODE_BARE=1    Mount binds the bare origin, to check a test itself
package node
