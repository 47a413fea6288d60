package control

import (
	"encoding/json"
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
