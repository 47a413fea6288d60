// Package hooks is what a batch scheduler calls around a job: [Prolog] and [Epilog] as root,
// and [Env] as the job's user.
//
// Each job has a root directory (see package layout) at /run/stagefs/JOBID. It is root's, and
// the job's user alone may search it. Its flock keeps that job's hooks from overlapping, and
// a manifest in it tells Env and [FindOffer] what the prolog made. Both of root's hooks also
// clear away what earlier jobs left by missing their epilog.
//
// A hook that fails drains a node, so these return warnings and no errors, and give up on
// whatever is not done when their context ends.
package hooks
