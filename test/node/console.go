package node

import (
	"log"
	"os"
	"slices"
)

// T is the part of testing.T that a node reports to.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// console is the T of a Program.
type console struct {
	failed   bool
	cleanups []func()
}

func (c *console) Helper()                         {}
func (c *console) Failed() bool                    { return c.failed }
func (c *console) Cleanup(f func())                { c.cleanups = append(c.cleanups, f) }
func (c *console) Logf(format string, args ...any) { log.Printf(format, args...) }

func (c *console) Errorf(format string, args ...any) {
	c.failed = true
	log.Printf(format, args...)
}

func (c *console) Fatalf(format string, args ...any) {
	c.Errorf(format, args...)
	c.exit()
}

func (c *console) Skipf(format string, args ...any) { c.Fatalf(format, args...) }

func (c *console) exit() {
	cleanups := c.cleanups
	c.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
	if c.failed {
		os.Exit(1)
	}
	os.Exit(0)
}
