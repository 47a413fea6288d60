package main

import (
	"errors"
	"io/fs"
	"os"

	"stagefs/internal/cli/client"
)

// createExclusive makes a file that nobody else makes. An outage that begins inside the create may
// leave the file made and the call failed, and the mount cannot tell that from losing to a rival.
// So each outage excuses one EEXIST, for a file that is empty.
func (a *actor) createExclusive(path string) *os.File {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if !errors.Is(err, fs.ErrExist) {
		a.must(err)
		return file
	}
	outages := a.countOutages()
	a.expect(outages > a.excusedOutages, "%v, with no outage to explain it", err)
	a.excusedOutages = outages
	a.expect(len(a.read(path)) == 0, "%v, and it is not empty", err)
	return a.open(path, os.O_RDWR)
}

func (a *actor) countOutages() (outages int64) {
	status, err := client.StatusOf(".")
	a.must(err)
	for _, mount := range status.Mounts {
		outages += mount.Outages
	}
	return outages
}
