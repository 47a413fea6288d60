// Package daemon is the process that owns a cache directory and serves every mount on it.
//
// It is disposable. All that a mount needs in order to go on is held by its keeper, so the
// daemon may be killed at any moment, and on SIGTERM it only makes that cheaper: it finishes
// the requests in hand and saves the index.
package daemon
