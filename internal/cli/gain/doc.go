// Package gain works out what a job has gained from stagefs, and which command line would gain more.
//
// The job has not run on the bare origin, so its time there is an estimate: what it asked for, at
// the round trip and the rate that were measured.
package gain
