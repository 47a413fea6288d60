// Package writes tests changing an origin through real mounts: POSIX behaviour,
// atomic saves, locks, coherence, and real programs.
package writes
