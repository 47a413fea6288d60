package histories

import (
	"bytes"
	"strings"
)

// A history reads and writes whole blocks, each filled with one letter, so a short string describes a file.
const (
	hole     = "."
	damaged  = "?" // a block that is cut short or has mixed bytes, which no call ever writes
	maxBlock = 12  // no call makes a file longer than this
)

func expandBlocks(blocks string, blockSize int) (data []byte) {
	for _, letter := range []byte(blocks) {
		data = append(data, bytes.Repeat([]byte{letter}, blockSize)...)
	}
	return data
}

func describeBlocks(data []byte, blockSize int) string {
	var blocks strings.Builder
	for ; len(data) > 0; data = data[min(blockSize, len(data)):] {
		isWhole := len(data) >= blockSize && bytes.Count(data[:blockSize], data[:1]) == blockSize
		switch {
		case !isWhole:
			blocks.WriteString(damaged)
		case data[0] == 0:
			blocks.WriteString(hole)
		default:
			blocks.WriteByte(data[0])
		}
	}
	return blocks.String()
}

func resized(content string, length int) string {
	return (content + strings.Repeat(hole, length))[:length]
}

func overwritten(content string, offset int, data string) string {
	return resized(content, offset) + data + section(content, offset+len(data), len(content))
}

func section(content string, offset, length int) string {
	return content[min(offset, len(content)):min(offset+length, len(content))]
}
