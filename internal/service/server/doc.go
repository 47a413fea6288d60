// Package server is the process that answers the FUSE requests of one job's mounts. It lives in
// that job, so it has the job's groups, limits, PID namespace and cores.
//
// It is disposable. All that a mount needs in order to go on is held by its keeper, so the
// server may be killed at any moment. On SIGTERM it only makes that cheaper, by finishing the
// requests in hand. A panic ends it like a kill.
//
// Each mount has two connections to the daemon, for the ledger and for notices. The ledger's may be held
// up by the cache disk or by a long declaration, and a write that waits for a notice must not be.
package server
