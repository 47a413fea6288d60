// Package upgrade tests that what an earlier release stored opens whole, and what happens beside
// another release's processes.
package upgrade
