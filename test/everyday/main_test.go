// Package everyday tests what users would otherwise do by hand: find the paths to cache, stage data
// in and out, and look at the cache.
package everyday

import (
	"testing"

	"stagefs/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }
