//go:build !race

package ledger

// checkInvariants is off in a release. This package's own tests turn it on.
var checkInvariants = false
