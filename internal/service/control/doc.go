// Package control has the calls between keepers, servers, daemons and commands, and the types in
// them. Package rpc carries them. The ledger's and the relay's own messages are in their packages.
//
// The named sockets are abstract. Those that end in "…" have a random suffix.
//
//	name                           listener  who may call                       for
//	@stagefs/cache/HASH/…          daemon    its user, and root for commands    joining, ledger, notices, commands
//	@stagefs/cache/HASH.lock       daemon    nobody                             keeping out a second daemon
//	@stagefs/cache/HASH.servers/…  server    its user and root                  the figures of its mounts
//	@stagefs/mount/MAJOR:MINOR/…   server    those, and whom root mounted for   commands on that mount
//	@stagefs/keeper/MAJOR:MINOR/…  keeper    its user and root                  telling a live mount, and unmount
//	@stagefs/point/POINT/…         keeper    nobody                             taking turns to mount on one point
//
// A keeper and its server need no name. The server is started with one end of a socket pair, over
// which it gets a connection for each mount.
package control
