// Package neighbours tells the other mounts of a cache what one mount changes, so that they see it at
// once, whatever their TTL.
package neighbours
