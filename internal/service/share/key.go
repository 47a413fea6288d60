package share

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"stagefs/cache"
	"stagefs/fs"
)

var errBadKey = errors.New("malformed key")

// keyHead is the part of a key that has a fixed size. The origin, a NUL and the path follow.
type keyHead struct {
	Kind         fs.QuestionKind
	Version      cache.Version
	Offset, Size int64
}

// encodeKey uses base64, so that a key can be part of a URL as it is.
func encodeKey(origin string, q fs.Question) string {
	key, _ := binary.Append(nil, binary.BigEndian, keyHead{q.Kind, q.Version, q.Offset, q.Size})
	return base64.RawURLEncoding.EncodeToString(append(key, origin+"\x00"+q.Path...))
}

func decodeKey(key string) (origin string, q fs.Question, err error) {
	raw, err := base64.RawURLEncoding.DecodeString(key)
	if err != nil {
		return "", q, errBadKey
	}
	var head keyHead
	size, err := binary.Decode(raw, binary.BigEndian, &head)
	if err != nil {
		return "", q, errBadKey
	}
	origin, path, found := strings.Cut(string(raw[size:]), "\x00")
	if !found {
		return "", q, errBadKey
	}
	return origin, fs.Question{Kind: head.Kind, Path: path, Version: head.Version, Offset: head.Offset, Size: head.Size}, nil
}

// placeOf is what decides the owner. A file's attributes and its first chunk have the same one, so
// a small file is one member's business.
func placeOf(origin, path string, offset int64) string {
	return fmt.Sprint(origin, "/", path, "\x00", offset/cache.ChunkSize)
}
