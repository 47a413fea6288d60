package job

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"stagefs/internal/cli/job/supervisor"
	"stagefs/internal/sys/errand"
)

// OpenSSH refuses to start if the user's configuration, or any file that a configuration includes,
// belongs to neither root nor the user. A user namespace shows root's files as nobody's, so the job
// gets read-only copies of them that are its own.

// siteSSHConfigs are read whoever owns them. Only what they include is checked.
var siteSSHConfigs = []string{"/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config", "/usr/local/etc/ssh_config"}

// findSSHFiles starts the search, which may go over the network, and returns a wait for its result.
func findSSHFiles(inHomeToo bool) (wait func() []supervisor.File) {
	var files []supervisor.File
	done := inBackground(func() {
		files, _ = errand.Run(sshLimit, nil, func() ([]supervisor.File, error) { return readSiteSSHFiles(), nil })
		if inHomeToo {
			own, _ := errand.Run(sshLimit, nil, func() ([]supervisor.File, error) { return readUserSSHFiles(), nil })
			files = append(files, own...)
		}
	})
	return func() []supervisor.File {
		<-done
		return files
	}
}

func readSiteSSHFiles() []supervisor.File {
	var search sshSearch
	for _, path := range siteSSHConfigs {
		text, _ := os.ReadFile(path)
		search.base = filepath.Dir(path)
		search.followIncludes(string(text))
	}
	return search.rootOwned
}

func readUserSSHFiles() []supervisor.File {
	homes := []string{os.Getenv("HOME")}
	// ssh takes the home directory from the user database, which we can read only if it is a local file.
	if account, err := user.Current(); err == nil {
		homes = append(homes, account.HomeDir)
	}
	var search sshSearch
	for _, home := range slices.Compact(homes) {
		search.home = home
		search.base = filepath.Join(home, ".ssh")
		search.visit(filepath.Join(search.base, "config"))
	}
	return search.rootOwned
}

// sshSearch walks the Include lines of a configuration, whichever host they are for.
type sshSearch struct {
	home      string
	base      string // of relative paths
	visited   []string
	rootOwned []supervisor.File
}

var (
	includeLine = regexp.MustCompile(`(?im)^[ \t]*include[ \t=]+(.*)$`)
	sshWord     = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\\.|\S)+`)
	sshToken    = regexp.MustCompile(`%[a-zA-Z]`)
	sshQuoting  = strings.NewReplacer(`"`, "", `'`, "", `\ `, " ")
)

func (s *sshSearch) followIncludes(text string) {
	for _, line := range includeLine.FindAllStringSubmatch(text, -1) {
		for _, word := range sshWord.FindAllString(line[1], -1) {
			if strings.HasPrefix(word, "#") {
				break
			}
			paths, _ := filepath.Glob(s.pattern(word))
			for _, path := range paths {
				s.visit(path)
			}
		}
	}
}

// pattern turns an argument of Include into a glob. A token such as %h may stand for any host.
func (s *sshSearch) pattern(word string) string {
	pattern := os.ExpandEnv(sshQuoting.Replace(word))
	pattern = strings.ReplaceAll(pattern, "%d", s.home)
	pattern = sshToken.ReplaceAllString(pattern, "*")
	if rest, inHome := strings.CutPrefix(pattern, "~/"); inHome {
		return filepath.Join(s.home, rest)
	}
	if filepath.IsAbs(pattern) {
		return pattern
	}
	return filepath.Join(s.base, pattern)
}

func (s *sshSearch) visit(path string) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	path, err = filepath.EvalSymlinks(path)
	if err != nil || slices.Contains(s.visited, path) {
		return
	}
	s.visited = append(s.visited, path)
	text, err := os.ReadFile(path)
	if err != nil {
		return
	}
	// ssh refuses a file that others can write wherever it runs, and must go on doing so.
	stat, ok := info.Sys().(*syscall.Stat_t)
	if ok && stat.Uid == 0 && stat.Mode&0o002 == 0 && (stat.Mode&0o020 == 0 || stat.Gid == 0) {
		s.rootOwned = append(s.rootOwned, supervisor.File{Path: path, Data: text})
	}
	s.followIncludes(string(text))
}

// copySSHFiles comes after the origins' mounts, which would hide a copy inside them.
func (p *plan) copySSHFiles(s *stage, files []supervisor.File) {
	if len(files) == 0 {
		return
	}
	point, err := p.pointUnderRoot(s, "/.copies")
	if err == nil {
		err = s.supervisor.CoverWithCopies(point, files)
	}
	if err != nil {
		s.warnings = append(s.warnings, fmt.Sprintf("ssh may refuse root's configuration files in this job: %v. --no-namespace avoids that", err))
	}
}
