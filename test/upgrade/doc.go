// Package upgrade tests that what an earlier release stored opens whole.
package upgrade
