package hooks

import (
	"os"
	"sync"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/control"
)

// Offer is the live mounts that a prolog has made for the calling process's job and user.
type Offer struct {
	Root    string              // empty if no prolog ran
	Mounts  []control.MountSpec // of origins, with their paths as the prolog was given them
	Trees   []layout.Tree
	Scratch *control.MountSpec // nil for none
}

// FindOffer looks for the job that the scheduler's variables name.
func FindOffer(getenv func(string) string) Offer {
	root, err := Job{}.Complete(getenv).onThisNode(getenv).root()
	if err != nil {
		return Offer{}
	}
	made, err := readManifest(root)
	if err != nil || made.UID == nil || int(*made.UID) != os.Geteuid() {
		return Offer{}
	}
	live := make([]bool, len(made.Mounts))
	var looks sync.WaitGroup
	for i, spec := range made.Mounts {
		looks.Go(func() { live[i] = isMounted(string(spec.Point)) && reach(string(spec.Point)) == nil })
	}
	looks.Wait()
	offer := Offer{Root: root}
	for _, tree := range made.Trees {
		if isBound(string(tree.Point)) {
			offer.Trees = append(offer.Trees, tree)
		}
	}
	for i, spec := range made.Mounts {
		switch {
		case !live[i]:
		case spec.Scratch != nil:
			offer.Scratch = &spec
		default:
			offer.Mounts = append(offer.Mounts, spec)
		}
	}
	return offer
}
