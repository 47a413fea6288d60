package control

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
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
