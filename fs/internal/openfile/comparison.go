package openfile

import (
	"maps"
	"slices"

	"stagefs/cache"
	"stagefs/fs/internal/request"
	"stagefs/fs/internal/served"
	"stagefs/internal/origin"
)

// maxCompared is the largest whole copy that is compared with the origin for a change of ctime alone.
const maxCompared = 8 * cache.ChunkSize

// comparison finds out whether a file that has changed in place still has what was read of it.
type comparison struct {
	content       *cache.Reader
	source        *origin.File
	old, now      origin.Attr
	samples       []served.Fingerprint
	proofs        served.Proofs // the chunks that are known to be the same
	servedNothing bool
}

func (cmp *comparison) grown() bool { return cmp.now.Size > cmp.old.Size }

func (cmp *comparison) onlyCtimeMoved() bool {
	return cmp.now.Size == cmp.old.Size && cmp.now.Mtime == cmp.old.Mtime
}

// onlyMetadataChanged reports whether a link, an unlink, a chmod or a chown explains the new ctime.
func (cmp *comparison) onlyMetadataChanged() bool {
	old, now := cmp.old, cmp.now
	return cmp.onlyCtimeMoved() && (now.Nlink != old.Nlink || now.Mode != old.Mode || now.UID != old.UID || now.GID != old.GID)
}

// needsProof reports whether the change could be an edit, so that every byte served must be compared.
func (cmp *comparison) needsProof() bool { return !cmp.grown() && !cmp.onlyMetadataChanged() }

// prefersCopy reports whether a whole copy is of more use to the readers than the new version.
func (cmp *comparison) prefersCopy() bool {
	cheapToProve := cmp.onlyCtimeMoved() && cmp.old.Size <= maxCompared
	return cmp.content.Complete() && (cmp.now.Nlink == 0 || cmp.needsProof() && !cheapToProve)
}

// run reports whether the origin still has all that we have a copy or a fingerprint of.
func (cmp *comparison) run(c request.Caller) (same bool, err error) {
	if shortened := cmp.now.Size < cmp.old.Size; shortened && !cmp.servedNothing || cmp.prefersCopy() {
		return false, nil
	}
	prints := cmp.samples
	if cmp.needsProof() {
		prints = slices.AppendSeq(prints, maps.Values(cmp.proofs))
	}
	if same, err := served.StillIn(c.Origin(), cmp.source, prints); !same {
		return false, err
	}
	for off, chunk := range cmp.content.Present() {
		if chunk == nil { // Its copy is damaged, so it stays without a proof.
			continue
		}
		print := served.FingerprintOf(off, chunk)
		cmp.proofs[off/cache.ChunkSize] = print
		if cmp.onlyMetadataChanged() && off > 0 {
			continue
		}
		if same, err := served.StillIn(c.Origin(), cmp.source, []served.Fingerprint{print}); !same {
			return false, err
		}
	}
	return true, nil
}
