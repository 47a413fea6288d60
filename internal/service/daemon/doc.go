// Package daemon is the process that owns a cache directory's ledger, so that every reservation
// and eviction happens in one place. It also relays notices between the cache's servers.
//
// It lives in whichever job started it, and may be stopped or killed with that job. So it touches
// no origin and no FUSE connection, and no mount depends on it for more than speed. A keeper that
// finds it suspended kills it and starts another, so two daemons never run side by side. One that
// no keeper can signal, from another PID namespace, is killed by a timer of its own.
package daemon
