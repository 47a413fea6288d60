# A monitor, a metadata server and one object store in memory. No manager runs, so there is no telemetry.

serve() {
	mkdir -p /etc/ceph mon osd mds run
	cat >/etc/ceph/ceph.conf <<-EOF
		[global]
		fsid = $(cat /proc/sys/kernel/random/uuid)
		mon host = v2:127.0.0.1:3300
		public addr = 127.0.0.1
		cluster addr = 127.0.0.1
		auth cluster required = none
		auth service required = none
		auth client required = none
		osd pool default size = 1
		osd crush chooseleaf type = 0
		osd objectstore = memstore
		memstore device bytes = 2000000000
		osd class update on start = false
		run dir = $PWD/run
		log file = $PWD/run/\$name.log
		crash dir = $PWD/run
		mon data = $PWD/mon
		osd data = $PWD/osd
		mds data = $PWD/mds
	EOF
	ceph-mon -i a --mkfs
	ceph-mon -i a --public-addr v2:127.0.0.1:3300
	ceph osd create
	ceph-osd -i 0 --mkfs
	ceph-osd -i 0
	ceph osd pool create meta 8
	ceph osd pool create data 8
	ceph fs new fs meta data
	revive
}

attach() {
	ceph-fuse "$1"
}

revive() {
	ceph-mds -i a
	until ceph mds stat | grep -q up:active; do sleep 0.2; done
}
