// Package client is the commands' side of status, prefetch and evict: it finds the servers
// behind paths and mounts, and asks them. A server that is replaced meanwhile is asked again.
package client
