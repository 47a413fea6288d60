// Package reads tests reading through real mounts: the bytes, their freshness, what
// they cost the origin, and the space that they take.
package reads
