package share

import "time"

// A peer is worth waiting for only about as long as a busy origin would take. The rest follows from that.
const (
	// answerLimit bounds one question, and each step of a connection.
	answerLimit = 3 * time.Second
	// Answers quicker than quickAnswer widen the window, and those slower than slowAnswer narrow it.
	quickAnswer = answerLimit / 6
	slowAnswer  = answerLimit / 3
	// busyPause is the mean pause before a member that has too many requests is asked again.
	busyPause = answerLimit / 60
	// skipFor is how long a member that has failed to answer is not asked.
	skipFor = 20 * time.Second
	// idleConnectionLimit is how long the asking side keeps a connection. The other side keeps it for
	// twice as long, so that it never closes one that a request is about to use.
	idleConnectionLimit = 10 * answerLimit

	// arrivalLimit is how long after its own start a member waits for those that it has not heard of.
	// With answerLimit, it bounds the delay of a read.
	arrivalLimit = 2 * answerLimit / 3
	// A member whose job has ended goes on answering until it has been idle for lingerIdle, and for
	// lingerLimit at most. Nodes that read together do not finish together.
	lingerIdle  = quickAnswer
	lingerLimit = answerLimit
)

// Gossip has to spread an address well within arrivalLimit.
const (
	gossipInterval = arrivalLimit / 20
	// The pause between two calls on the seeds grows from firstRejoin to lastRejoin.
	firstRejoin = gossipInterval / 4
	lastRejoin  = 30 * time.Second
	// leaveLimit is how long a member waits for the news of its leaving to go out.
	leaveLimit = 5 * gossipInterval
	// closeLimit also leaves time for the meeting directory, which may hang.
	closeLimit = 4 * leaveLimit
)

// abandonedAfter is when a meeting is taken for that of a job that was killed outright.
const abandonedAfter = 7 * 24 * time.Hour
