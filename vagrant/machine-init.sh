#!/bin/busybox sh
# The initramfs of a Vagrant machine: load the drivers, and hand over to the box.
set -eu

/bin/busybox mkdir /proc
/bin/busybox mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
# An optional dependency may refuse this processor.
for module in /modules/*; do insmod "$module" || true; done
until [ -b /dev/vda ]; do sleep 0.1; done
mount -t ext4 /dev/vda /root
exec switch_root /root /sbin/init
