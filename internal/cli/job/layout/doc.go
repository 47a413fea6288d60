// Package layout is where a job finds its data, as `run` and the scheduler hooks share it.
//
// A job that is not mounted in place has a root directory. Under it, each origin's own path
// leads to that origin: it is a mount, or a symbolic link when it could not be cached. The
// scratch is the mount at .scratch. A [View] turns that into the job's variables, and
// [Clear] takes it all down again.
package layout
