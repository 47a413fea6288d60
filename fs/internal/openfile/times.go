package openfile

import "time"

const (
	// The pause between two looks at a watched file doubles from the first to the second while
	// nothing changes. The second is thus how late a mapping may see another node's write.
	firstWatchPause = 50 * time.Millisecond
	lastWatchPause  = 5 * firstWatchPause
	// The pause is at least this for each watched file, which keeps a mount to 500 looks a second.
	watchPauseForEach = time.Second / 500

	// longestStreamTrust is how long a stream may go without a look. It is then as fresh as a mapping.
	longestStreamTrust = lastWatchPause
	// streamGap is the most that a program takes between two reads of a stream.
	streamGap = 5 * time.Millisecond
)
