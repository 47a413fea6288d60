# `make dist` runs nfpm in a directory that install.sh has filled.
name: stagefs
arch: ${ARCH}
platform: linux
version: ${VERSION}
version_schema: none
section: utils
priority: optional
maintainer: The stagefs authors
license: Apache-2.0
description: |-
  Cache network storage on a compute node's own disk
  stagefs is a FUSE file system that shows a directory on NFS, Lustre or GPFS,
  and keeps the parts that are read on a local disk.
# `stagefs run` can do without the helper where user namespaces are allowed.
recommends:
  - fuse3
rpm:
  buildhost: localhost # not the name of whichever machine built it
contents:
  - {src: bin/stagefs, dst: /usr/bin/stagefs}
  - {src: lib/tmpfiles.d/stagefs.conf, dst: /usr/lib/tmpfiles.d/stagefs.conf}
  - {src: share/stagefs/stagefs.toml, dst: /etc/stagefs.toml, type: config|noreplace}
  - {src: share/stagefs, dst: /usr/share/stagefs, type: tree}
  - {src: share/doc/stagefs, dst: /usr/share/doc/stagefs, type: tree}
  - {src: share/doc/stagefs/LICENSE, dst: /usr/share/doc/stagefs/copyright, packager: deb}
  - {dst: /usr/share/licenses/stagefs, type: dir, packager: rpm}
  - {src: share/doc/stagefs/LICENSE, dst: /usr/share/licenses/stagefs/LICENSE, type: license}
  - {src: share/doc/stagefs/THIRD-PARTY-NOTICES, dst: /usr/share/licenses/stagefs/THIRD-PARTY-NOTICES, type: license}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/stagefs, dst: /usr/share/bash-completion/completions/stagefs}
  - {src: share/fish/vendor_completions.d/stagefs.fish, dst: /usr/share/fish/vendor_completions.d/stagefs.fish}
  - {src: share/zsh/site-functions/_stagefs, dst: /usr/share/zsh/vendor-completions/_stagefs, packager: deb}
  - {src: share/zsh/site-functions/_stagefs, dst: /usr/share/zsh/site-functions/_stagefs, packager: rpm}
