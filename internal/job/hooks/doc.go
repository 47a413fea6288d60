// Package hooks is what a batch scheduler calls around a job: [Prolog] and [Epilog] as root,
// and [Env] as the job's user.
//
// Each job has a root folder (see package layout) at /run/stagefs/JOBID. It is root's, and
// the job's user alone may search it. Its flock keeps that job's hooks from overlapping, and
// a manifest in it tells Env what the prolog made.
//
// A hook that fails drains a node, so these return warnings and no errors, and give up on
// whatever is not done when their context ends.
package hooks
