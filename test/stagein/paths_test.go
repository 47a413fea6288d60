package stagein

import (
	"os"
	"testing"
)

func TestPathsAreTakenAsPeopleTypeThem(t *testing.T) {
	onSite(t, func(s site) {
		s.change(`mkdir year=2024 'a, b'; echo 1 >year=2024/f; echo 2 >'a, b/f'; touch year; ln -s year=2024 link; tar -C 'a, b' -cf n=1.tar .`)
		s.Settle()
		s.setenv("HOME=" + s.Origin)
		for typed, want := range map[string]string{
			"year=2024": "year=2024", "./link/": "link", "link:static": "link", "~/a, b//": "a, b", "link/../year=2024": "year=2024",
			"n=1.tar=day=1/": "day=1", "~/n=1.tar=~/made/on/the way": "made/on/the way",
		} {
			s.Sh(s.Origin, `stagefs run --stage-in "$1" -- sh -ec 'test -s "$0/f"; test ! -w "$0"' "$2"`, typed, want)
		}
		s.CheckLists(s.Backing + "/made/on/the way")
		s.leftNothing()
	})
}

func TestTreesComeFromTheEnvironmentAndTheConfigFile(t *testing.T) {
	onSite(t, func(s site) {
		s.change(`mkdir a,b 'c d'; touch a,b/f; tar -C a,b -cf a.tar f`)
		s.Settle()
		const staged = `cd "$1"; test ! -w a,b; test ! -w 'c d'; test -e x/f`
		config := s.UserDir("config")
		s.setenv("XDG_CONFIG_HOME="+config, "DATA="+s.Origin)
		s.Must(os.WriteFile(config+"/stagefs.toml", []byte(`stage-in = ["$DATA/a,b", "$DATA/c d", "$DATA/a.tar=$DATA/x"]`), 0o644))
		s.run(staged)
		s.run(`test -w "$1/a,b"`, "--stage-in=")
		s.Must(os.Remove(config + "/stagefs.toml"))
		s.setenv("STAGEFS_STAGE_IN=" + s.Origin + "/a,b, " + s.Origin + "/c d " + s.Origin + "/a.tar=" + s.Origin + "/x\r\n")
		s.run(staged)
	})
}

func TestABadTreeIsRefusedAtOnceWithTheFix(t *testing.T) {
	onSite(t, func(s site) {
		s.change(`mkdir dir closed; touch dir/f secret.tar; tar -C dir -cf a.tar f; cp a.tar b.tar; chmod 0 closed secret.tar; mkfifo pipe`)
		for _, c := range []struct {
			words []string
			said  string
		}{
			{[]string{s.tree("a.tar")}, "ARCHIVE=DIR"},
			{[]string{s.tree("a.tar=")}, "no directory follows"},
			{[]string{s.archive("dir", "x")}, "Only an archive takes =DIR"},
			{[]string{s.archive("pipe", "x")}, "not a regular file"},
			{[]string{s.tree("missing")}, "no such file"},
			{[]string{s.archive("missing.tar", "x")}, "no such file"},
			{[]string{s.tree("closed")}, "permission denied"},
			{[]string{s.archive("secret.tar", "x")}, "permission denied"},
			{[]string{s.archive("a.tar", "b.tar")}, "Name a directory after the ="},
			{[]string{s.tree("a.tar=/usr/stagefs-none")}, "that you can make"},
			{[]string{s.archive("a.tar", "x"), s.archive("b.tar", "x")}, "a directory of its own"},
			{[]string{s.archive("a.tar", "dir"), s.tree("dir")}, "a directory of its own"},
			{[]string{"--stage-in=/"}, "cannot stand for /"},
			{[]string{"--stage-in=" + s.Disk}, "--cache-dir"},
			{[]string{s.tree("a.tar=" + s.Cache + "/x")}, "--cache-dir"},
			{[]string{s.tree("dir"), "--stage-out=" + s.Origin + "/dir"}, "--stage-out"},
			{[]string{s.archive("a.tar", "x"), "--stage-out=" + s.Origin + "/x/out"}, "--stage-out"},
		} {
			s.refuses(c.words, "cannot stage in", c.said)
		}
		s.CheckLists(s.Backing, "a.tar", "b.tar", "closed", "dir", "pipe", "secret.tar")
		s.leftNothing()
	})
}
