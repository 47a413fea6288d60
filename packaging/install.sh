#!/bin/sh
# install.sh BINARY MANUAL-BINARY PREFIX
# Lays stagefs out under PREFIX. MANUAL-BINARY is a build for this machine with the "manual" tag.
set -eu
umask 022
binary=$1 manual=$2 share=$3/share

# install(1) replaces the file, so a running stagefs keeps its own.
install -D -m 755 "$binary" "$3/bin/stagefs"
install -D -m 644 packaging/tmpfiles.conf "$3/lib/tmpfiles.d/stagefs.conf"
install -D -m 644 packaging/stagefs.toml "$share/stagefs/stagefs.toml"
for hook in packaging/hooks/*/*; do
	mode=644
	[ ! -x "$hook" ] || mode=755
	install -D -m $mode "$hook" "$share/stagefs/${hook#packaging/}"
done

mkdir -p "$share/doc/stagefs/docs" "$share/man/man1" "$share/bash-completion/completions" \
	"$share/zsh/site-functions" "$share/fish/vendor_completions.d"
install -m 644 README.md CHANGELOG.md LICENSE "$share/doc/stagefs"
install -m 644 docs/*.* "$share/doc/stagefs/docs"
"$manual" manual "$share/man/man1"
gzip -9nf "$share"/man/man1/stagefs*.1
"$manual" completion bash >"$share/bash-completion/completions/stagefs"
"$manual" completion zsh >"$share/zsh/site-functions/_stagefs"
"$manual" completion fish >"$share/fish/vendor_completions.d/stagefs.fish"
