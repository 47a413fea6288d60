package step

import "time"

const (
	// greetingLimit is how long a host has to start or to show that it lives, on a node whose tasks all start at once.
	greetingLimit = 10 * time.Second
	// SetUpLimit is how long a task waits for a living host's mounts, before it makes its own. Each origin
	// that hangs costs a host 20 s.
	SetUpLimit = 12 * greetingLimit
)
