package sites

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stagefs/test/node"
)

func TestAContainerStaysOnTheCacheWhereverItIsStarted(t *testing.T) {
	for name, launch := range map[string]string{
		"under a root":    `stagefs run "$1:ro" --no-namespace --`,
		"in place":        `stagefs run "$1:ro" --`,
		"under the hooks": `eval "$(stagefs env --job 1)";`,
		"under both":      `export SLURM_JOB_ID=1; eval "$(stagefs env)"; stagefs run "$1:ro" --no-namespace --`,
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, func(s site) {
				s.putShard()
				s.hook("prolog", "1", s.Origin+":ro")
				s.Must(os.Symlink(s.Origin+"/train", s.Root+"/link"))
				image := s.Image()
				read := func(dir, relative string) {
					const inside = `cat "$0/train/shard" "$1"; ! touch "$0/train/made" && ! touch "$1"`
					s.is(s.Sh("/", `cd "$2"; `+launch+` apptainer exec --no-home --no-mount tmp "$3" /bin/sh -ec '`+inside+`' "$1" "$4"`,
						s.Origin, dir, image, relative), "data\ndata\n")
				}
				read(s.Origin, "train/shard")
				s.fetchesNothing("a container inside the origin", func() { read(s.Origin+"/train", "shard") })
				if name != "in place" { // That form adds no bind, and Apptainer's own does not follow the link.
					s.fetchesNothing("a container behind a link", func() { read(s.Root+"/link", "shard") })
				}
				s.fetchesNothing("a container above the origin", func() { read(s.Root, filepath.Base(s.Origin)+"/train/shard") })
			})
		})
	}
}

func TestAContainedContainerIsNotGivenTheDirectoryAboveAnOrigin(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin)
		for _, option := range []string{"--containall", "-ec", "--no-mount tmp,cwd"} {
			script := `apptainer exec --no-home ` + option + ` ` + s.Image() + ` /bin/sh -ec 'cat "$0/train/shard"; ! ls "$0/../backing"' "$1"`
			s.Must(os.WriteFile(s.Root+"/job.sh", []byte(script), 0o644))
			s.is(s.run(`sh job.sh "$1"`, s.Origin, "--no-namespace").Stdout, "data\n")
			s.is(s.Sh(s.Root, `eval "$(stagefs env --job 1)"; sh job.sh "$1"`, s.Origin), "data\n")
		}
	})
}

func TestEnvMovesItsBindOfTheWorkingDirectoryAfterACd(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin)
		const again = `eval "$(stagefs env --job 1)"; `
		plain := s.Sh("/", again+"printenv APPTAINER_BINDPATH PATH")
		s.is(s.Sh(s.Root, again+`cd "$1/train"; `+again+"cd /; "+again+"printenv APPTAINER_BINDPATH PATH", s.Origin), plain)
	})
}

func TestTheTaskPrologAddsToTheTasksPathAndNeverGivesItsOwn(t *testing.T) {
	onSite(t, func(s site) {
		s.Need("apptainer")
		s.hook("prolog", "1", s.Origin)
		s.Must(os.CopyFS(s.Root+"/hooks", os.DirFS("../../packaging/hooks")))
		s.Must(unix.Mount(os.Getenv("NODE_BIN"), "/usr/local/bin", "", unix.MS_BIND, ""))
		s.setenv("SLURM_JOB_ID=1")
		s.says(s.Sh(s.Root, "hooks/slurm/task-prolog"), "export PATH=/run/stagefs/1/.wrappers/", ":"+os.Getenv("PATH")+"\n")
		s.omits(s.Sh("/", s.Root+"/hooks/slurm/task-prolog"), "export PATH=")
		s.omits(s.Sh(s.Root, "stagefs env --task-prolog"), "export PATH=")
	})
}

// installSetuid puts on PATH a stand-in for a setuid runtime, which prints what it was given.
func (s site) installSetuid(name string) {
	program, starter := s.UserDir("prefix/bin")+"/"+name, s.UserDir("prefix/libexec/"+name+"/bin")+"/starter-suid"
	const script = "#!/bin/sh\necho \"root=$STAGEFS_ROOT; scratch=$(readlink -f $TMPDIR)\"; grep fuse.stagefs /proc/self/mounts; exit 0\n"
	s.Must(os.WriteFile(program, []byte(script), 0o755))
	s.Must(os.WriteFile(starter, nil, 0o755))
	s.Must(os.Chmod(starter, 0o755|os.ModeSetuid))
	s.setenv("PATH="+filepath.Dir(program)+":"+os.Getenv("PATH"), "TMPDIR=/tmp")
}

func (s site) setFuseConf(text string) {
	s.Must(os.WriteFile(s.Root+"/fuse.conf", []byte(text), 0o644))
	s.Must(unix.Mount(s.Root+"/fuse.conf", "/etc/fuse.conf", "", unix.MS_BIND, ""))
}

func TestASetuidRuntimeStartsWithScratchUnderAStockFuseConf(t *testing.T) {
	onSite(t, func(s site) {
		s.setFuseConf("#user_allow_other\n")
		for _, name := range []string{"apptainer", "singularity"} {
			s.installSetuid(name)
			inPlace := s.run(name+" exec image.sif true", s.Origin, "--scratch=4M")
			s.says(inPlace.Stdout, "root=; scratch=/", "/.scratch\n", " "+s.Origin+" fuse.stagefs")
			s.omits(inPlace.Stderr, "warning")

			without := s.run(name+" exec image.sif true", s.Origin, "--scratch=4M", "--no-namespace")
			s.says(without.Stdout, "root=; scratch="+s.Cache+"/")
			s.says(without.Stderr, "not enforced", "uncached", "user_allow_other")
		}
		s.hook("prolog", "1", s.Origin, "--scratch=4M")
		s.setenv("SLURM_JOB_ID=1")
		borrowed := s.run("apptainer exec image.sif true", s.Origin, "--scratch=4M", "--no-namespace")
		s.says(borrowed.Stdout, "root=/", "scratch=/run/stagefs/1/.scratch\n")
		s.omits(borrowed.Stderr, "warning")
	})
}

func TestMountsThatLetRootInAreKeptFromCleaners(t *testing.T) {
	onSite(t, func(s site) {
		s.setFuseConf("user_allow_other\n")
		const where = `dirname "$(dirname "$STAGEFS_ROOT")"; grep -c "$STAGEFS_ROOT.*allow_other" /proc/self/mounts || true`
		s.is(site{s.As(0)}.run(where, s.Origin, "--no-namespace", "--cache-dir="+s.Disk+"/root").Stdout, "/run\n0\n")

		readOnly := s.run(where, s.Origin+":ro", "--no-namespace", "--allow-other")
		s.is(readOnly.Stdout, "/tmp\n1\n")
		s.omits(readOnly.Stderr, "warning")
		writable := s.run(where, s.Origin, "--no-namespace", "--allow-other")
		s.is(writable.Stdout, "/tmp\n0\n")
		s.says(writable.Stderr, "root is kept out", "/run/stagefs-run")
		for _, place := range []string{"/run/user/2", "/run/stagefs-run"} {
			s.Must(os.MkdirAll(place, 0o755))
			s.Must(os.Chown(place, node.User, node.User))
			result := s.run(where, s.Origin, "--no-namespace", "--allow-other")
			s.is(result.Stdout, place+"\n1\n")
			s.omits(result.Stderr, "warning")
			s.CheckLists(place)
		}
	})
}

func TestASetuidRuntimeThatAScriptStartsGetsOnlyBindsThatRootCanEnter(t *testing.T) {
	onSite(t, func(s site) {
		s.installSetuid("apptainer")
		const binds = `echo "$APPTAINER_BINDPATH,"; cat /proc/self/uid_map; grep -c "fuse.stagefs.*allow_other" /proc/self/mounts || true`
		s.setFuseConf("")
		closed := s.run(binds, s.Origin, "--scratch=4M", "--no-namespace").Stdout
		s.says(closed, ","+s.Origin+",")
		s.omits(closed, s.Origin+":")
		s.omits(s.run(binds, "--scratch=4M").Stdout, "4294967295") // In a user namespace it has no privilege.

		s.Must(os.WriteFile(s.Root+"/fuse.conf", []byte("user_allow_other\n"), 0o644))
		s.says(s.run(binds, s.Origin+":ro", "--scratch=4M", "--no-namespace").Stdout, s.Origin+":"+s.Origin+",", "\n2\n")
		s.says(s.run(binds, "--scratch=4M").Stdout, "4294967295\n1\n")
	})
}

// A chroot with the shipped file's binds stands in for an enroot container.
func TestTheTaskPrologWorksInAContainerWithTheShippedEnrootMounts(t *testing.T) {
	onSite(t, func(s site) {
		s.putShard()
		s.hook("prolog", "1", s.Origin, "--scratch=4M")
		s.Must(os.CopyFS(s.Root+"/hooks", os.DirFS("../../packaging/hooks")))
		s.setenv("SLURM_JOB_ID=1", "GORACE=")
		const enter = `for system in /proc /dev /lib /lib64 /usr/lib; do
				if test -d $system; then mkdir -p "$2$system"; mount -n --rbind $system "$2$system"; fi
			done
			grep -v '^#' hooks/enroot/stagefs.fstab | while read -r source target _ options; do
				case $source in
				/usr/bin/*) source=$NODE_BIN/${source#/usr/bin/} ;;
				/usr/share/stagefs/*) source=${source#/usr/share/stagefs/} ;;
				esac
				case $options in
				*x-create=dir*) mkdir -p "$2$target" ;;
				*) mkdir -p "$2${target%/*}"; touch "$2$target" ;;
				esac
				mount -n -o "$options" "$source" "$2$target"
			done
			/usr/sbin/chroot "$2" /bin/sh -ec 'eval "$(/usr/share/stagefs/hooks/slurm/task-prolog)"
				cp "$STAGEFS_ROOT$0/train/shard" "$TMPDIR"; cat /run/stagefs/1/.scratch/shard' "$1"`
		s.is(s.Exec("unshare", "--map-root-user", "--mount", "sh", "-ec", enter, "sh", s.Origin, s.Image()).Stdout, "data\n")
	})
}
