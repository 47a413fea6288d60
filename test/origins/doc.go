// Package origins tests stagefs on real network file systems, each with two clients. `make test-origins` runs it.
//
// A file system is started once, in a sandbox whose network is only its own loopback, and all the tests
// then run on it. Its file in systems/ defines three shell functions, which run in an empty directory
// for the servers' data: serve starts the servers, attach mounts a client, and revive restarts the
// servers that a test has killed.
package origins
