// Package client is the commands' side of status, prefetch and evict: it finds the daemons
// behind paths and mounts, and asks them. A daemon that is replaced meanwhile is asked again.
package client
