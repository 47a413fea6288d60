// Package deadline names [await.Gate] for package link.
package deadline

import "stagefs/internal/base/await"

// Gate is [await.Gate].
type Gate = await.Gate
