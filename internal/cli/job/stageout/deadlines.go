package stageout

import "time"

const (
	// quietTime is how long a file must be unchanged to be copied. It exceeds the step of any
	// local disk's timestamps, so a change after the copy is sure to show in the file's version.
	quietTime = 1100 * time.Millisecond
	// scanEvery lets a file be seen twice within quietTime.
	scanEvery = 500 * time.Millisecond
	// maxRetryPause bounds the pause between the tries of a copy that keeps failing.
	maxRetryPause = time.Minute
	// outageLimit is how long an origin that answers with errors is tried at the job's end. One that has
	// been unmounted or has lost its connection for good gives the same errors for ever.
	outageLimit = 20 * time.Second
)
