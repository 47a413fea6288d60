# A volume that is spread over two bricks.

serve() {
	# GlusterFS refuses a brick on localhost.
	echo '127.0.1.1 store' >>/etc/hosts
	hostname store
	sed -i '/^end-volume/i\    option transport.socket.bind-address 127.0.1.1' /etc/glusterfs/glusterd.vol
	mkdir -p /var/log/glusterfs /run/gluster
	glusterd -p /run/glusterd.pid
	gluster --mode=script volume create v "store:$PWD/1" "store:$PWD/2" force
	gluster --mode=script volume start v
}

attach() {
	glusterfs --volfile-server=store --volfile-id=v "$1"
}

revive() {
	gluster --mode=script volume start v force
}
