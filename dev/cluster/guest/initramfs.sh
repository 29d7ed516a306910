#!/bin/busybox sh
# The first process of a guest. It mounts the root disk, and unpacks over it the second disk, which is a tar file with
# /init and that guest's settings.
set -e
busybox mount -t devtmpfs none /dev
for module in /modules/*; do busybox insmod "$module"; done
until [ -b /dev/vda ] && [ -b /dev/vdb ]; do busybox sleep 0.1; done
busybox mount -t ext4 -o noatime,nobarrier /dev/vda /root
busybox tar -xf /dev/vdb -C /root
busybox mount --move /dev /root/dev
exec busybox switch_root /root /init
