package cachedir

import (
	"encoding/json"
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
