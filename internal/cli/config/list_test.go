package config

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func inUTF16(text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		raw = binary.LittleEndian.AppendUint16(raw, unit)
	}
	return string(raw)
}

func TestAListIsReadHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{
		"a b\nç#d",
		"\ufeff# train\r\na b\r\n\r\n  \r\n  # next\r\nç#d\r\n",
		"a b\rç#d\r",
		"a b\x00ç#d\x00",
		inUTF16("\ufeffa b\r\nç#d\r\n"),
	} {
		if got, err := ReadList(strings.NewReader(text)); err != nil || !slices.Equal(got, []string{"a b", "ç#d"}) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestAListWithNULsHoldsAnyName(t *testing.T) {
	want := []string{"#a\nb\r", " \xff "}
	if got, err := ReadList(strings.NewReader(strings.Join(want, "\x00"))); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestALineTooLongForAPathIsRefusedByNumber(t *testing.T) {
	if _, err := ReadList(strings.NewReader("a\n" + strings.Repeat("b", 5000))); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}
