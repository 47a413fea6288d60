// Package manual holds the README, the docs and the sample config to what the product does.
package manual

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

const top = "../.."

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	anyCode    = regexp.MustCompile("(?ms)^ *```.*?^ *```|`[^`\n]+`")
	makeTarget = regexp.MustCompile("(?m)(?:^|`|sudo )make ([a-z][a-z-]*)")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)`)
)

func TestMain(m *testing.M) { node.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages() []string {
	docs, _ := filepath.Glob(top + "/docs/*.md")
	reports, _ := filepath.Glob(top + "/test/*.md")
	return slices.Concat(docs, reports, []string{top + "/README.md", top + "/CHANGELOG.md", top + "/test/bench/README.md"})
}

// trainer stands for the user's program. It fails unless its dataset comes through stagefs.
const trainer = `
import os, pathlib, sys
if len(sys.argv) == 1:
    assert not os.access(os.path.expanduser("~/envs/torch"), os.W_OK), "not staged"
    sys.exit(print("trained on", open("/mnt/lustre/images/label").read()))
directory = pathlib.Path(sys.argv[1])
device = f" {os.major(directory.stat().st_dev)}:{os.minor(directory.stat().st_dev)} "
assert any(device in line and "fuse.stagefs" in line for line in open("/proc/self/mountinfo")), "not cached"
print("trained on", sum(len(path.read_bytes()) for path in directory.glob("train/*")))
`

func TestTheReadmesCommandsWorkAsWrittenForAPlainUser(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const origin = "/mnt/lustre/datasets"
		n.Need("python3", "fusermount3")
		user, home, readme := n.As(node.User), os.Getenv("HOME"), read(t, top+"/README.md")
		n.HideMachinesNetworkMounts()
		n.Must(unix.Mount("mnt", "/mnt", "tmpfs", 0, "mode=755"))
		n.Must(os.MkdirAll(origin, 0o755))
		n.Must(unix.Mount(n.Origin, origin, "", unix.MS_BIND, ""))
		n.Must(os.Chown("/mnt/lustre", node.User, node.User))
		user.Sh(home, "mkdir -p envs/torch; echo images >label; tar -cf /mnt/lustre/images.tar label")
		user.Sh("/mnt/lustre", "mkdir -p envs/torch/bin; ln -s /usr/bin/python3 envs/torch/bin/python")
		n.Dataset("train", 3, node.MiB)
		n.Settle()
		n.Must(os.WriteFile(filepath.Join(home, "train.py"), []byte(trainer), 0o644))
		n.Must(os.Symlink("/usr/bin/python3", filepath.Join(n.UserDir("bin"), "python")))
		t.Setenv("PATH", n.UserDir("bin")+":"+os.Getenv("PATH"))

		var output string
		fetched := n.Fetched(func() {
			for _, block := range shellBlock.FindAllStringSubmatch(readme, -1) {
				if !strings.HasPrefix(block[1], "make ") {
					output += user.Sh(home, block[1])
				}
			}
		})
		if strings.Count(output, "trained on 3145728\n") != 3 || !strings.Contains(output, "trained on images") || fetched != 3*node.MiB {
			t.Errorf("want four trainings and one fetch of 3 MiB; %d bytes were fetched:\n%s", fetched, output)
		}
		n.WaitForNoProcesses()
	})
}

func TestEveryKeyOfTheSampleConfigIsAccepted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		sample := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(read(t, top+"/packaging/stagefs.toml"), "$1")
		n.Must(os.WriteFile(filepath.Join(n.UserDir("home/.config"), "stagefs.toml"), []byte(sample), 0o644))
		n.Must(os.Unsetenv("STAGEFS_CACHE_DIR"))
		// A missing origin is noticed after the settings have been read, and before anything is made.
		result := n.Try("stagefs", "run", "/no/such/origin", "--", "true")
		if !strings.Contains(result.Stderr, "/no/such/origin") || strings.Contains(result.Stderr, "stagefs.toml") {
			t.Errorf("got: %s", result.Stderr)
		}
	})
}

func TestEveryMakeTargetInTheManualExists(t *testing.T) {
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("needs make")
	}
	targets := map[string]string{}
	for _, page := range pages() {
		for _, code := range anyCode.FindAllString(read(t, page), -1) {
			for _, match := range makeTarget.FindAllStringSubmatch(code, -1) {
				targets[match[1]] = page
			}
		}
	}
	if targets["install"] == "" || targets["demo"] == "" || targets["test"] == "" {
		t.Errorf("only these were found: %v", targets)
	}
	for target, page := range targets {
		if said, err := exec.Command("make", "-C", top, "--dry-run", target).CombinedOutput(); err != nil {
			t.Errorf("%s: %s", page, said)
		}
	}
}

func TestEveryRelativeLinkLeadsToAFileAndItsHeading(t *testing.T) {
	for _, page := range pages() {
		for _, match := range link.FindAllStringSubmatch(anyCode.ReplaceAllString(read(t, page), ""), -1) {
			to, err := url.Parse(match[1])
			if err != nil {
				t.Fatalf("%s: %v", page, err)
			}
			path := page
			if to.Path != "" {
				path = filepath.Join(filepath.Dir(page), to.Path)
			}
			if _, err := os.Stat(path); !to.IsAbs() && (err != nil || to.Fragment != "" && !slices.Contains(anchors(read(t, path)), to.Fragment)) {
				t.Errorf("%s: %s leads nowhere", page, match[1])
			}
		}
	}
}

func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
