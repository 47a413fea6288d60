package control

import (
	"encoding/base64"
	"iter"
	"strings"
	"unicode/utf8"

	"stagefs/internal/rpc"
)

// Path is a string of any bytes but NUL that survives JSON, which holds only UTF-8.
type Path string

const encodedMark = "\x00"

// MarshalText leaves valid UTF-8 as it is.
func (p Path) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(p)) && !strings.HasPrefix(string(p), encodedMark) {
		return []byte(p), nil
	}
	return base64.StdEncoding.AppendEncode([]byte(encodedMark), []byte(p)), nil
}

// UnmarshalText undoes MarshalText.
func (p *Path) UnmarshalText(text []byte) error {
	encoded, marked := strings.CutPrefix(string(text), encodedMark)
	if !marked {
		*p = Path(text)
		return nil
	}
	raw, err := base64.StdEncoding.DecodeString(encoded)
	*p = Path(raw)
	return err
}

// PathList is paths that each end in a NUL. Unlike a slice, it takes no more memory than its message.
type PathList string

// MaxPathList is the longest list that fits in any user's message, in bytes.
const MaxPathList = rpc.MaxStrangerMessage - 1024

// Lists cuts paths into lists that each fit in a message.
func Lists(paths []Path) iter.Seq[PathList] {
	return func(yield func(PathList) bool) {
		var list []byte
		for _, path := range paths {
			if len(list) > 0 && len(list)+len(path) >= MaxPathList {
				if !yield(PathList(list)) {
					return
				}
				list = list[:0]
			}
			list = append(append(list, path...), 0)
		}
		if len(list) > 0 {
			yield(PathList(list))
		}
	}
}

// All yields the paths, which share the list's memory.
func (l PathList) All() iter.Seq[string] {
	return strings.FieldsFuncSeq(string(l), func(r rune) bool { return r == 0 })
}

// Strings gives paths as plain text.
func Strings(paths []Path) (texts []string) {
	for _, path := range paths {
		texts = append(texts, string(path))
	}
	return texts
}
