//go:build race

package ledger

// checkInvariants is on in the builds that the tests make.
var checkInvariants = true
