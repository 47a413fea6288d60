// Package resume holds --stage-out to its promise: whenever a job or stagefs is killed, the destination
// is a state that the job passed through, and the next job resumes from it.
//
// A seed chooses how the job saves, how slow or full the destination is, who is killed and when, and where
// the next job runs. The copier's timing is not seeded, so a failure may need a few tries to come again.
//
//	go test ./test/resume -args -seed=100 -seeds=200
//
// `make test-resume-mutants` shows that the test fails when the order of publishing is broken.
package resume
