package job

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"stagefs/internal/cli/job/environ"
	"stagefs/internal/cli/job/layout"
	"stagefs/internal/service/mounts"
)

// The origins of --auto are in no bind list, since a container must not get what nobody gave it.
// In place, the runtime's own binds lead to the cache anyway. Under $STAGEFS_ROOT its wrapper points
// them there. A bind that the wrapper misses stays as it is, and is only slower.

// suitContainer changes the arguments of a runtime's call, and returns its variables.
func suitContainer(args []string, env environ.Environ) environ.Environ {
	call, ok := readRuntimeCall(args, env)
	if !ok {
		return env
	}
	root := env.Get(layout.RootVariable)
	partial := layout.IsRoot(root) && !slices.Contains(strings.Split(runtimeVariable(env, "BINDPATH"), ","), root)
	if partial {
		env = leaveRoot(args, env)
	}
	if !call.noWorkingDir {
		for _, v := range layout.BindWorkingDir(env.Get) {
			env = env.With(v.Name, v.Value)
		}
	}
	if partial {
		env = call.throughCache(root, args, env.With(layout.RootVariable, ""))
	}
	return env
}

// throughCache points the call's binds at the mounts under root.
func (c runtimeCall) throughCache(root string, args []string, env environ.Environ) environ.Environ {
	table, err := mounts.Read()
	if err != nil {
		return env
	}
	program := realProgram(args[0], os.Getenv("PATH"))
	cache := cacheView{root: root, table: table, setuid: hasSetuidStarter(program)}
	var targets []string
	redirect := func(list string) string {
		entries := strings.Split(list, ",")
		for i, entry := range entries {
			var target string
			entries[i], target = cache.redirect(entry)
			targets = append(targets, target)
		}
		return strings.Join(entries, ",")
	}
	for _, at := range c.bindLists {
		option, list, joined := strings.Cut(args[at], "=")
		if joined && option == "--bind" {
			args[at] = option + "=" + redirect(list)
		} else {
			args[at] = redirect(args[at])
		}
	}
	// The list's binds are made after the arguments' and the runtime's own, and could hide those.
	earlier := slices.Clone(targets)
	list := redirect(runtimeVariable(env, "BINDPATH"))
	var added []string
	for _, entry := range slices.Backward(c.ownBinds(program)) {
		cached, target := cache.redirect(entry)
		hides := slices.ContainsFunc(earlier, func(other string) bool { return mounts.Within(other, target) })
		// Below another bind's target, the path may stand for other files.
		shadowed := slices.ContainsFunc(targets, func(other string) bool { return mounts.Within(target, other) })
		if cached == entry || hides || shadowed {
			earlier = append(earlier, target)
		} else {
			added = slices.Insert(added, 0, cached)
		}
	}
	list = strings.Trim(strings.Join(append(added, list), ","), ",")
	return env.With("APPTAINER_BINDPATH", list).With("SINGULARITY_BINDPATH", list)
}

func runtimeVariable(env environ.Environ, name string) string {
	return cmp.Or(env.Get("APPTAINER_"+name), env.Get("SINGULARITY_"+name))
}

// cacheView is the mounts under a root directory, as a runtime can bind them.
type cacheView struct {
	root   string
	table  mounts.Table
	setuid bool
}

// redirect takes SOURCE[:TARGET[:OPTIONS]], and returns it as it is if its source is not cached.
func (c cacheView) redirect(entry string) (cached, target string) {
	source, rest, _ := strings.Cut(strings.TrimSpace(entry), ":")
	target, options, hasOptions := strings.Cut(rest, ":")
	target = filepath.Clean(cmp.Or(target, source))
	resolved, err := c.table.Resolve(source)
	if err != nil || !filepath.IsAbs(target) || !layout.FitsBindPath(resolved) || !layout.FitsBindPath(target) {
		return entry, target
	}
	m, _, mounted, _ := c.table.Find(c.root + resolved)
	if !mounted || c.setuid && !m.AllowsOther {
		return entry, target
	}
	cached = c.root + resolved + ":" + target
	if hasOptions {
		cached += ":" + options
	}
	return cached, target
}

// runtimeCall is what a command line and its variables ask of Apptainer or Singularity.
type runtimeCall struct {
	bindLists []int // where the values of --bind are among the arguments
	// restricted is set by anything that may take one of the runtime's own binds away, or put
	// something below it.
	restricted   bool
	noHome       bool
	noWorkingDir bool
}

// The words of a runtime's command line that matter before the image's name.
var (
	runtimeVerbs     = []string{"exec", "run", "shell", "test", "instance", "start"}
	optionsWithValue = []string{
		"--mount", "--no-mount", "--env", "--env-file", "-H", "--home", "-W", "--workdir",
		"--pwd", "--cwd", "-o", "--overlay", "-S", "--scratch", "--app",
	}
	// These two also match a cluster of short options, such as -ec.
	containingOption    = regexp.MustCompile(`^(--(contain|containall|compat|oci|boot)(=|$)|-[a-zA-Z]*[cC]|--no-mount=.*\bcwd\b)`)
	restrictingOption   = regexp.MustCompile(`^(--(contain|containall|compat|no-mount|mount|home|scratch|fusemount|config|oci|boot)(=|$)|-[a-zA-Z]*[cCHSB])`)
	unrelatedMounts     = regexp.MustCompile(`^((tmp|proc|sys|dev|devpts|hostfs),?)+$`)
	restrictingVariable = []string{"CONTAIN", "CONTAINALL", "COMPAT", "NO_MOUNT", "MOUNT", "HOME", "SCRATCH", "SCRATCHDIR", "BIND", "CONFIG_FILE", "OCI"}
)

// readRuntimeCall fails for a call that starts no container from an image.
func readRuntimeCall(args []string, env environ.Environ) (call runtimeCall, ok bool) {
	call.restricted = slices.ContainsFunc(restrictingVariable, func(name string) bool { return runtimeVariable(env, name) != "" })
	call.noHome = runtimeVariable(env, "NO_HOME") != ""
	call.noWorkingDir = runtimeVariable(env, "COMPAT") != "" || runtimeVariable(env, "OCI") != "" // FindWorkingDir reads the rest.
	hasVerb := false
	for at := 1; at < len(args); at++ {
		switch word := args[at]; {
		case word == "-B", word == "--bind":
			at++
			call.bindLists = append(call.bindLists, at)
		case strings.HasPrefix(word, "--bind="):
			call.bindLists = append(call.bindLists, at)
		case word == "--no-mount" && at+1 < len(args) && unrelatedMounts.MatchString(args[at+1]):
			at++
		case strings.HasPrefix(word, "-"):
			if slices.Contains(optionsWithValue, word) && at+1 < len(args) {
				at++
				word += "=" + args[at]
			}
			call.restricted = call.restricted || restrictingOption.MatchString(word)
			call.noWorkingDir = call.noWorkingDir || containingOption.MatchString(word)
			call.noHome = call.noHome || strings.HasPrefix(word, "--no-home")
		case slices.Contains(runtimeVerbs, word):
			hasVerb = true
		case !hasVerb:
			return call, false
		case isImage(word):
			// The word may be the value of an option that we do not know, with more options behind it.
			moreOptions := at+1 < len(args) && strings.HasPrefix(args[at+1], "-")
			call.restricted = call.restricted || moreOptions
			call.noWorkingDir = call.noWorkingDir || moreOptions
			return call, true
		}
	}
	return call, false
}

func isImage(word string) bool {
	_, err := os.Stat(word)
	return err == nil || strings.Contains(word, "://")
}

var (
	siteBind      = regexp.MustCompile(`(?m)^\s*bind path\s*=\s*(\S.*?)\s*$`)
	siteMountHome = regexp.MustCompile(`(?m)^\s*mount home\s*=\s*yes\b`)
)

// ownBinds lists what the runtime will bind unasked, in its own order.
func (c runtimeCall) ownBinds(program string) (entries []string) {
	if c.restricted {
		return nil
	}
	prefix, name := filepath.Dir(filepath.Dir(program)), filepath.Base(program)
	settings, _ := os.ReadFile(filepath.Join(strings.TrimSuffix(prefix, "/usr"), "/etc", name, name+".conf"))
	for _, match := range siteBind.FindAllStringSubmatch(string(settings), -1) {
		entries = append(entries, match[1])
	}
	if account, err := user.Current(); err == nil && !c.noHome && siteMountHome.Match(settings) {
		entries = append(entries, account.HomeDir)
	}
	// With --no-home, a working directory that is the home directory is left out too.
	dir := layout.FindWorkingDir(os.Getenv).Resolved
	if dir != "" && !slices.Contains(layout.NeverBound, dir) && (!c.noHome || dir != os.Getenv("HOME")) && !slices.Contains(entries, dir) {
		entries = append(entries, dir)
	}
	return entries
}
