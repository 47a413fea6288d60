// Package invalidate has the former names of what is now in package device.
package invalidate

import "stagefs/fs/internal/device"

// These are package device's.
type (
	Wait   = device.Wait
	Kernel = device.Invalidator
)

// These are package device's.
const (
	NoWait   = device.NoWait
	Briefly  = device.Briefly
	ForReads = device.ForReads
	Fully    = device.Fully
)

// New is [device.Device.Invalidator].
func New(d *device.Device) *Kernel { return d.Invalidator() }
