package layout

import (
	"slices"
	"strings"
	"testing"

	"stagefs/internal/cli/config"
)

func parseOrigins(text string) (origins []config.Origin) {
	for word := range strings.FieldsSeq(text) {
		origins = append(origins, config.ParseOrigin(word))
	}
	return origins
}

func TestAStaticOriginKeepsItsModeAndNeverSpreadsIt(t *testing.T) {
	for _, c := range []struct{ given, stacked, flat, warning string }{
		{"/a:static /a/b:static", "/a:static", "/a:static", ""},
		{"/a:ro /a/b:static", "/a:ro /a/b:static", "/a:ro", "neither is static"},
		{"/a:static /a/b:ro", "/a:static /a/b:ro", "/a:ro", "neither is static"},
		{"/a:static /a/b /c:static", "/a:static /a/b /c:static", "/a /c:static", "both are writable"},
	} {
		if got := Stack(parseOrigins(c.given)); !slices.Equal(got, parseOrigins(c.stacked)) {
			t.Errorf("%s is stacked as %v", c.given, got)
		}
		got, warnings := Flatten(parseOrigins(c.given))
		if !slices.Equal(got, parseOrigins(c.flat)) || !strings.Contains(strings.Join(warnings, ""), c.warning) {
			t.Errorf("%s is flattened to %v, with %q", c.given, got, warnings)
		}
	}
}
