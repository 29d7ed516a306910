#!/bin/busybox sh
# Does what a distribution's init system does before containerd starts, and then runs the guest's own /job.
set -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/busybox
/bin/busybox mkdir -p /busybox /proc /sys /run /tmp /dev/pts /dev/shm /var/log
/bin/busybox mount -t proc none /proc
/bin/busybox --install -s /busybox
mount -t sysfs none /sys
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
mount -t devpts none /dev/pts
mount --make-rshared /
ln -sfn /run /var/run
/sbin/modprobe -a overlay br_netfilter veth nf_conntrack nf_tables
ip link set lo up

# A cgroup that has processes of its own cannot hand its controllers to the containers.
mkdir /sys/fs/cgroup/init
echo $$ >/sys/fs/cgroup/init/cgroup.procs

# Garbage collection and Go's preemption signals are slow under emulation.
export GOGC=400 GODEBUG=asyncpreemptoff=1

keep_running() {
  while :; do "$@" || sleep 1; done &
}

keep_running containerd
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
. /job
