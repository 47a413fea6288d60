package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"stagefs/internal/service/control"
)

// loadWith takes the files' texts in rising order of precedence.
func loadWith(t *testing.T, arguments []string, texts ...string) (Settings, error) {
	t.Helper()
	var files []string
	for _, text := range texts {
		path := filepath.Join(t.TempDir(), "stagefs.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		files = append(files, path)
	}
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	AddFlags(flags, ^Group(0))
	if err := flags.Parse(arguments); err != nil {
		t.Fatal(err)
	}
	return load(flags, files, fileLimit)
}

func mustLoad(t *testing.T, arguments []string, texts ...string) Settings {
	t.Helper()
	settings, err := loadWith(t, arguments, texts...)
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func TestAFlagBeatsAVariableWhichBeatsTheUsersFileWhichBeatsTheSystems(t *testing.T) {
	system := "ttl = '1s'\ntimeout = '1s'\ncache-size = 1\nmin-free = 1\n"
	user := "ttl = '2s'\ntimeout = '2s'\ncache_size = 2\n"
	t.Setenv("STAGEFS_TTL", "3s")
	t.Setenv("STAGEFS_TIMEOUT", "3s")
	t.Setenv("STAGEFS_MIN_FREE", "")
	t.Setenv("STAGEFS_ROOT", "/run/stagefs/1")
	s := mustLoad(t, []string{"--ttl=4s"}, system, user)
	if *s.TTL != 4*time.Second || s.Timeout != 3*time.Second || s.CacheSize.Bytes != 2 || s.MinFree.Bytes != 1 {
		t.Errorf("got ttl %v and %+v", *s.TTL, s)
	}
}

func TestAFlagCanSwitchOffWhatAFileSwitchedOn(t *testing.T) {
	s := mustLoad(t, []string{"--read-only=false", "--scratch=none"}, "read-only = true\nscratch = '1G'\nquiet = 'yes'")
	if s.ReadOnly || s.Scratch != nil || !s.Quiet {
		t.Errorf("got %+v", s)
	}
}

func TestTheDefaultTTLIsAMinuteOnlyForReadOnlyMounts(t *testing.T) {
	for _, c := range []struct {
		origin string
		flags  []string
		want   time.Duration
	}{
		{"/a", nil, 0},
		{"/a:rw", nil, 0},
		{"/a:ro/", nil, 0},
		{"/a:ro", nil, time.Minute},
		{"/a", []string{"--read-only"}, time.Minute},
		{"/a:ro", []string{"--ttl=0"}, 0},
		{"/a:static", nil, control.Forever},
		{"/a:static", []string{"--ttl=1s"}, control.Forever},
		{"/a:static/", nil, 0},
	} {
		if got := mustLoad(t, c.flags).Mount(ParseOrigin(c.origin), "/mnt").TTL; got != c.want {
			t.Errorf("%s %v: ttl %v, want %v", c.origin, c.flags, got, c.want)
		}
	}
}

func TestAtomicPatternsComeAsWordsCommasRepeatsOrAnArray(t *testing.T) {
	want := []control.Path{"*.pt", "*.{a,b}"}
	for _, s := range []Settings{
		mustLoad(t, []string{"--atomic=*.pt *.{a,b}"}),
		mustLoad(t, []string{"--atomic=*.pt, *.{a,b}"}),
		mustLoad(t, []string{"--atomic=**/*.pt", "--atomic=*.{a,b}"}),
		mustLoad(t, nil, `atomic = ["*.pt", "*.{a,b}"]`),
	} {
		if !slices.Equal(s.Atomic, want) {
			t.Errorf("got %q", s.Atomic)
		}
	}
	if got := mustLoad(t, nil).Atomic; !slices.Contains(got, "*.tar.gz") {
		t.Errorf("the default is %q", got)
	}
}

func TestAPlusAddsToTheAtomicPatternsThatWouldApplyWithoutIt(t *testing.T) {
	check := func(s Settings, base []control.Path, added ...control.Path) {
		t.Helper()
		if want := slices.Concat(base, added); !slices.Equal(s.Atomic, want) {
			t.Errorf("got %q, want %q", s.Atomic, want)
		}
	}
	defaults := Defaults().Atomic
	check(mustLoad(t, []string{"--atomic=+*.a"}), defaults, "*.a")
	check(mustLoad(t, []string{"--atomic= +*.a *.b", "--atomic=+**/*.c"}), defaults, "*.a", "*.b", "*.c")
	check(mustLoad(t, nil, `atomic = ["+*.a"]`, `atomic = "+*.b"`), defaults, "*.a", "*.b")
	check(mustLoad(t, []string{"--atomic=+*.b"}, `atomic = "*.a"`), nil, "*.a", "*.b")
	check(mustLoad(t, []string{"--atomic=", "--atomic=+*.a"}), nil, "*.a")
	check(mustLoad(t, []string{`--atomic=\+a`}), nil, `\+a`)
	t.Setenv("STAGEFS_ATOMIC", "+*.b")
	check(mustLoad(t, []string{"--atomic=+*.c"}, `atomic = "+*.a"`), defaults, "*.a", "*.b", "*.c")
	check(mustLoad(t, []string{"--atomic=*.c"}, `atomic = "+["`), nil, "*.c")
}

func TestAnEmptyAtomicMeansNone(t *testing.T) {
	all := []Settings{mustLoad(t, []string{"--atomic="}), mustLoad(t, nil, "atomic = []"), mustLoad(t, nil, "atomic = ''")}
	t.Setenv("STAGEFS_ATOMIC", "")
	for i, s := range append(all, mustLoad(t, nil)) {
		if len(s.Atomic) != 0 {
			t.Errorf("form %d gave %q", i, s.Atomic)
		}
	}
}

func TestAConfigFileMayComeFromWindows(t *testing.T) {
	text := "\ufeff# mine\r\n\r\ncache-size = \"2G\" # half\r\n"
	for _, saved := range []string{text, inUTF16(text)} {
		if got := mustLoad(t, nil, saved).CacheSize; got == nil || got.Bytes != 2<<30 {
			t.Errorf("%q gave %v", saved, got)
		}
	}
}

func TestAPathInAFileMayUseHomeAndVariables(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	t.Setenv("USER", "me")
	s := mustLoad(t, nil, "cache-dir = '/local/${USER}/c'\nlog-file = '~/log'")
	if s.CacheDir != "/local/me/c" || s.LogFile != "/home/me/log" {
		t.Errorf("got %q and %q", s.CacheDir, s.LogFile)
	}
}

func TestTracesGoToTheUsersCacheDirectoryUnlessAnotherOrNoneIsNamed(t *testing.T) {
	check := func(s Settings, want string) {
		t.Helper()
		if s.TraceDir != want {
			t.Errorf("got %q, want %q", s.TraceDir, want)
		}
	}
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("HOME", "")
	check(mustLoad(t, nil), "")
	t.Setenv("HOME", "/home/me")
	check(mustLoad(t, nil), "/home/me/.cache/stagefs/traces")
	t.Setenv("XDG_CACHE_HOME", "/caches")
	check(mustLoad(t, nil), "/caches/stagefs/traces")
	check(mustLoad(t, nil, "trace-dir = '$HOME/t'"), "/home/me/t")
	check(mustLoad(t, nil, "trace-dir = 'none'"), "")
	check(mustLoad(t, []string{"--trace-dir=None"}), "")
}

func TestAMistakeInAFileNamesItselfAndTheFile(t *testing.T) {
	for text, want := range map[string]string{
		"cache-sise = '1G'":                   `unknown key "cache-sise"`,
		"[stagefs]\nttl = '1s'":               `unknown key "stagefs"`,
		"root = '/x'":                         `unknown key "root"`,
		"\ncache-size = 500G":                 "line 2",
		"ttl = 30":                            "add a unit",
		"ttl = ['1s']":                        "one value",
		"atomic = [1]":                        "for atomic",
		"read-only = 'maybe'":                 `"maybe"`,
		"cache-dir = 'here'":                  "starts with /",
		"cache-dir = '/$NO_SUCH_VARIABLE/c'":  "$NO_SUCH_VARIABLE is not set",
		"min-free = '1G'\nmin_free = '2G'":    "both",
		"ttl = '1s'\nttl = '2s'":              "ttl",
		strings.Repeat("# padding\n", 110000): "longer than 1 MiB",
	} {
		_, err := loadWith(t, nil, text)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "stagefs.toml") {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestGoodSettingsSurviveABadOne(t *testing.T) {
	t.Setenv("STAGEFS_MIN_FREE", "some")
	s, err := loadWith(t, []string{"--cache-dir=/c", "--atomic=["})
	if err == nil || !strings.Contains(err.Error(), "STAGEFS_MIN_FREE") || !strings.Contains(err.Error(), "--atomic") {
		t.Errorf("got %v", err)
	}
	if s.CacheDir != "/c" || s.MinFree.Percent != 5 || len(s.Atomic) == 0 {
		t.Errorf("got %+v", s)
	}
}
