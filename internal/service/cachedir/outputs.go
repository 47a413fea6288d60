package cachedir

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stagefs/internal/service/control"
)

const (
	// OutputsName is the directory in a scratch whose files are to be staged out.
	OutputsName = ".stagefs-out"

	scratchName = "scratch"
	// destinationName is a file that names where the outputs go. While it exists they may be the
	// only copy, and no sweep removes them. Whoever is delivering them has it locked.
	destinationName = "stage-out"
	stateName       = destinationName + ".json"
)

// Outputs is the local layer of a --stage-out directory. It outlives its mount, unless it is released.
type Outputs struct {
	Files string // the job's files; an overlay's upper directory
	Work  string // an overlay's work directory
	Mask  string // see [control.MountSpec.Mask]

	mountDir *os.File
	claim    *os.File
	taken    bool // the job has gone, and the mount's directory is ours to close
}

// OutputsState is what a later job has to know to deliver the outputs. Times are in nanoseconds since 1970.
type OutputsState struct {
	Recorded bool `json:"-"` // release ac7d043 recorded nothing

	Seen  control.Path `json:"seen"`  // the path by which the job knew the directory
	Boot  string       `json:"boot"`  // the kernel's boot id
	Since int64        `json:"since"` // when the job began, by the destination's clock
	// Files that last changed before DeliveredBefore have arrived.
	DeliveredBefore int64 `json:"delivered_before"`
	// Files that were last written before ClosedBefore were closed while the job was well.
	ClosedBefore int64 `json:"closed_before"`

	// Ended says that the job's end has been judged. Cut has the files that it may have cut short,
	// and until then those that it is keeping open.
	Ended  bool           `json:"ended,omitempty"`
	Failed bool           `json:"failed,omitempty"`
	Cut    []control.Path `json:"cut,omitempty"`

	Synced    bool `json:"synced,omitempty"`    // the files are on the disk, so they are whole after a restart too
	Abandoned bool `json:"abandoned,omitempty"` // only their user can decide what becomes of them
}

func outputsIn(mountDir string) string { return filepath.Join(mountDir, scratchName, OutputsName) }

func newOutputs(mountDir, claim *os.File) *Outputs {
	scratch := filepath.Join(mountDir.Name(), scratchName)
	return &Outputs{
		Files: outputsIn(mountDir.Name()), Work: filepath.Join(scratch, "work"), Mask: filepath.Join(scratch, "mask"),
		mountDir: mountDir, claim: claim,
	}
}

// MakeOutputs makes a local layer in the mount's scratch. The caller must close it.
func (d *MountDir) MakeOutputs(destination string) (*Outputs, error) {
	claim, err := os.OpenFile(filepath.Join(d.File.Name(), destinationName), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	o := newOutputs(d.File, claim)
	_, err = claim.WriteString(destination)
	err = cmp.Or(err, unix.Flock(int(claim.Fd()), unix.LOCK_EX|unix.LOCK_NB))
	for _, dir := range []string{o.Files, o.Work, o.Mask} {
		err = cmp.Or(err, os.Mkdir(dir, private))
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	return o, nil
}

// State returns what SetState has recorded.
func (o *Outputs) State() OutputsState { return readOutputsState(o.mountDir.Name()) }

func readOutputsState(mountDir string) (state OutputsState) {
	err := readJSON(filepath.Join(mountDir, stateName), &state)
	state.Recorded = !errors.Is(err, fs.ErrNotExist)
	return state
}

// SetState replaces the record whole or not at all. It does not sync, since after a crash of the
// node the files themselves cannot be trusted.
func (o *Outputs) SetState(state OutputsState) error {
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	path := filepath.Join(o.mountDir.Name(), stateName)
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// NoteTemporary records a temporary directory on the origin, for the sweep after a kill. A note that
// cannot be written costs only that.
func (o *Outputs) NoteTemporary(path string) {
	_ = NoteSave(o.mountDir, filepath.Base(path), Note{Temporary: control.Path(path)})
}

// ForgetTemporary undoes NoteTemporary.
func (o *Outputs) ForgetTemporary(path string) { ForgetSave(o.mountDir, filepath.Base(path)) }

// Release lets the outputs go with their mount, once all have reached their destination.
func (o *Outputs) Release() { _ = os.Remove(o.claim.Name()) }

// Close leaves the outputs to later jobs, unless they have been released.
func (o *Outputs) Close() {
	if o.taken {
		clearMount(o.mountDir.Name())
		_ = o.mountDir.Close()
	}
	_ = o.claim.Close()
}
