# A directory of the plain user bin, with keys that are made here. It has no ctime, and whole seconds.

serve() {
	mkdir export /run/sshd
	chown bin export
	id sshd || echo 'sshd:x:990:65534::/run/sshd:/usr/sbin/nologin' >>/etc/passwd
	ssh-keygen -q -t ed25519 -N '' -f host
	ssh-keygen -q -t ed25519 -N '' -f key
	echo "[127.0.0.1]:2222 $(cat host.pub)" >known
	cat >config <<-EOF
		ListenAddress 127.0.0.1:2222
		HostKey $PWD/host
		AuthorizedKeysFile $PWD/key.pub
		PidFile none
		StrictModes no
		PasswordAuthentication no
		AllowUsers bin
		Subsystem sftp internal-sftp
	EOF
	revive
}

attach() {
	sshfs "bin@127.0.0.1:$PWD/export" "$1" -F none -p 2222 -o allow_other,reconnect,BatchMode=yes \
		-o "IdentityFile=$PWD/key,IdentitiesOnly=yes,IdentityAgent=none,UserKnownHostsFile=$PWD/known"
}

revive() {
	/usr/sbin/sshd -f "$PWD/config"
	until ssh-keyscan -p 2222 127.0.0.1 | grep -q .; do sleep 0.1; done
}
