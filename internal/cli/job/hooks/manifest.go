package hooks

import (
	"encoding/json"
	"os"

	"github.com/google/renameio/v2"

	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/control"
)

const (
	manifestName = "/.manifest"
	// draftPattern matches what a prolog leaves if it is killed while it writes the manifest.
	draftPattern = "/..manifest*"
	// idleName was made when a sweep first found no process of the job's user.
	idleName = "/.manifest.idle"
)

// manifest is what the prolog has made for a job.
type manifest struct {
	UID     *uint32        `json:"uid,omitempty"` // nil if the user could not be found
	Origins []control.Path `json:"origins,omitempty"`
	Scratch bool           `json:"scratch,omitempty"`
	Trees   []layout.Tree  `json:"trees,omitempty"`
	Lost    []string       `json:"lost,omitempty"` // why archives could not be staged in, for the job to hear
	// NoScratch tells the job why it lacks the scratch that the settings ask for.
	NoScratch string `json:"no_scratch,omitempty"`
	// Mounts has the settings of each mount that was tried.
	Mounts    []control.MountSpec `json:"mounts,omitempty"`
	SlurmNode string              `json:"slurm_node,omitempty"`
}

func readManifest(root string) (m manifest, err error) {
	text, err := os.ReadFile(root + manifestName)
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	return m, err
}

func (m manifest) write(root string) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return renameio.WriteFile(root+manifestName, text, 0o644, renameio.IgnoreUmask(), renameio.WithTempDir(root))
}
