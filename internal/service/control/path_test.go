package control

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func FuzzAPathOfAnyBytesSurvivesJSON(f *testing.F) {
	for _, path := range []string{"", "données/α", "\xff\xfe", "\x00QQ==", "a\n\"<b>\u2028"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		text, err := json.Marshal(Path(path))
		if err != nil {
			t.Fatal(err)
		}
		var got Path
		if err := json.Unmarshal(text, &got); err != nil || string(got) != path {
			t.Errorf("%q became %q: %v", path, got, err)
		}
	})
}

func TestEveryListFitsInAMessageWhateverTheNamesHold(t *testing.T) {
	var paths, sent []Path
	for i := range 3000 {
		paths = append(paths, Path(strings.Repeat([]string{"\x01", "\xff", "a"}[i/1000], i+1)))
	}
	for list := range Lists(paths) {
		if len(list) > MaxPathList {
			t.Fatalf("a list has %d bytes", len(list))
		}
		for path := range list.All() {
			sent = append(sent, Path(path))
		}
	}
	if !slices.Equal(sent, paths) {
		t.Error("the lists are not the paths")
	}
}
