package shown

import (
	"testing"

	"stagefs/internal/origin"
)

const own, project = 100, 200

func TestAShownModeGivesNobodyMoreThanTheFileDoes(t *testing.T) {
	for what, c := range map[string]struct {
		attr origin.Attr
		want uint32
	}{
		"own group":              {origin.Attr{Mode: 0o664, GID: own, GroupEntry: 7}, 0o664},
		"own group, unknown ACL": {origin.Attr{Mode: 0o664, GID: own}, 0o644},
		"a mask":                 {origin.Attr{Mode: 0o660, GID: own, GroupEntry: 4}, 0o640},
		"another group":          {origin.Attr{Mode: 0o2775, GID: project, GroupEntry: 7}, 0o2755},
		"a group that is barred": {origin.Attr{Mode: 0o604, GID: project}, 0o600},
	} {
		if got := Mode(c.attr, own); got != c.want {
			t.Errorf("%s: %o is shown as %o, not %o", what, c.attr.Mode, got, c.want)
		}
	}
}

func TestOnlyAChmodThatAddsExecuteKeepsTheHiddenBits(t *testing.T) {
	for _, c := range []struct {
		real        uint16
		asked, want uint32
	}{
		{0o660, 0o700, 0o760}, // u+x
		{0o660, 0o711, 0o771}, // +x
		{0o660, 0o600, 0o600},
		{0o660, 0o400, 0o400},
		{0o660, 0o644, 0o644},
		{0o664, 0o755, 0o755},
		{0o770, 0o700, 0o700},
	} {
		if got := Meant(c.asked, origin.Attr{Mode: c.real, GID: project}, own); got != c.want {
			t.Errorf("chmod %o of %o gives %o, not %o", c.asked, c.real, got, c.want)
		}
	}
}
