package cachedir

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const maxJSONBytes = 1 << 20

// readJSON decodes a small file. It follows no symbolic link, and waits for no FIFO's writer.
func readJSON(path string, value any) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return json.NewDecoder(io.LimitReader(file, maxJSONBytes)).Decode(value)
}

// writeJSON is for a file whose loss does no harm, since a reader may find it half written.
func writeJSON[T any](path string, value T) error {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC | unix.O_NOFOLLOW | unix.O_NONBLOCK
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(value), file.Close())
}
