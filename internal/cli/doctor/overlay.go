package doctor

import (
	"errors"
	"fmt"
	"os"

	"stagefs/internal/service/mounts"
)

func examineOverlay(r Request) []finding {
	const topic = "overlay"
	if _, err := probeInNamespace("overlay", r); err != nil {
		return []finding{found(note, topic, fmt.Sprintf("a trial failed (%v), so --stage-out stages only $STAGEFS_OUT, and only for an empty directory. "+
			"An overlay takes Linux 5.11, user namespaces, and a cache on a disk such as ext4 or XFS", err))}
	}
	return []finding{found(good, topic, "a trial worked, so --stage-out stages a directory at its own path")}
}

func probeOverlay(r Request) ([]finding, error) {
	dir, err := trialDirectory(r)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	layers := mounts.Layers{Lower: dir + "/lower", Upper: dir + "/upper", Work: dir + "/work"}
	if err := errors.Join(os.Mkdir(layers.Lower, 0o700), os.Mkdir(layers.Upper, 0o700), os.Mkdir(layers.Work, 0o700)); err != nil {
		return nil, err
	}
	if err := mounts.Overlay(layers.Lower, layers); err != nil {
		return nil, err
	}
	return nil, mounts.Unmount(layers.Lower, true)
}
