# A master and one chunk server. Times have whole seconds, as Lustre's do.

# The chunk server refuses a master at 127.0.0.1, so the loopback gets a second address.
address=192.0.2.1

serve() {
	ip address add $address/32 dev lo
	mkdir master chunks disk
	printf 'MFSM NEW' >master/metadata.mfs
	echo "$address / rw,alldirs,admin,maproot=0:0" >exports
	echo "$PWD/disk" >disks
	printf '%s\n' WORKING_USER=root WORKING_GROUP=root NICE_LEVEL=0 DISABLE_OOM_KILLER=0 | tee master.cfg >chunks.cfg
	cat >>master.cfg <<-EOF
		DATA_PATH=$PWD/master
		EXPORTS_FILENAME=$PWD/exports
		MATOML_LISTEN_HOST=$address
		MATOCS_LISTEN_HOST=$address
		MATOCL_LISTEN_HOST=$address
	EOF
	cat >>chunks.cfg <<-EOF
		DATA_PATH=$PWD/chunks
		HDD_CONF_FILENAME=$PWD/disks
		MASTER_HOST=$address
		CSSERV_LISTEN_HOST=$address
	EOF
	mfsmaster -c "$PWD/master.cfg" start
	mfschunkserver -c "$PWD/chunks.cfg" start
}

attach() {
	mfsmount "$1" -H $address -o mfsnice=0,mfsallowoomkiller
}

revive() {
	mfsmaster -c "$PWD/master.cfg" -a start
}
