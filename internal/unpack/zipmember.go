package unpack

import (
	"archive/zip"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/charmap"
)

// The attributes that DOS and Windows give a member.
const dosReadOnly, dosDirectory = 0x01, 0x10

// zipMember reads a member's header as unzip does.
func zipMember(file *zip.File) member {
	return member{kind: zipKind(file), name: zipName(file), mode: zipMode(file), mtime: zipTime(file), size: int64(file.UncompressedSize64)}
}

func madeOnUnix(file *zip.File) bool {
	const hostUnix, hostMacOS = 3, 19
	host := file.CreatorVersion >> 8
	return host == hostUnix || host == hostMacOS
}

// unixMode is zero if the member has none. Windows has other uses for some of its bits.
func unixMode(file *zip.File) uint32 {
	mode := file.ExternalAttrs >> 16
	if madeOnUnix(file) || mode&unix.S_IFMT != 0 {
		return mode
	}
	return 0
}

// zipKind takes a FIFO or a device for a regular file, since zip stores what it read from them.
func zipKind(file *zip.File) kind {
	endsInSlash := strings.HasSuffix(file.Name, "/") || !madeOnUnix(file) && strings.HasSuffix(file.Name, `\`)
	markedDirectory := file.ExternalAttrs&dosDirectory != 0 || unixMode(file)&unix.S_IFMT == unix.S_IFDIR
	switch {
	case file.UncompressedSize64 == 0 && (endsInSlash || markedDirectory), strings.HasSuffix(file.Name, "/"):
		return directory
	case unixMode(file)&unix.S_IFMT == unix.S_IFLNK:
		return symlink
	}
	return regular
}

func zipMode(file *zip.File) uint32 {
	switch {
	case unixMode(file) != 0:
		return unixMode(file)
	case zipKind(file) == directory:
		return defaultDirectoryMode
	case file.ExternalAttrs&dosReadOnly != 0:
		return 0o444
	}
	return 0o644
}

// zipTime takes a time that has no zone, which archive/zip gives as UTC, for local time.
func zipTime(file *zip.File) time.Time {
	t := file.Modified
	if t.Location() != time.UTC {
		return t
	}
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), t.Second(), 0, time.Local)
}

func zipName(file *zip.File) string {
	name := unicodeName(file)
	if madeOnUnix(file) {
		return name
	}
	// Many programs write UTF-8 without saying so, and CP437 is hardly ever valid UTF-8.
	if !utf8.ValidString(name) {
		name, _ = charmap.CodePage437.NewDecoder().String(name) // Every byte has a meaning.
	}
	return strings.ReplaceAll(name, `\`, "/")
}

// unicodeName prefers Info-ZIP's Unicode Path field, which has a version, the checksum of the
// plain name that it stands for, and the name in UTF-8.
func unicodeName(file *zip.File) string {
	const unicodePath = 0x7075
	for extra := file.Extra; len(extra) >= 4; {
		tag := binary.LittleEndian.Uint16(extra)
		end := min(len(extra), 4+int(binary.LittleEndian.Uint16(extra[2:])))
		field := extra[4:end]
		if tag == unicodePath && len(field) > 5 && binary.LittleEndian.Uint32(field[1:]) == crc32.ChecksumIEEE([]byte(file.Name)) {
			return string(field[5:])
		}
		extra = extra[end:]
	}
	return file.Name
}
