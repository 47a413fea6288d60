//go:build !race

package journal

// Checked is true in test builds, which check a mount's invariants at the end of every step.
const Checked = false
