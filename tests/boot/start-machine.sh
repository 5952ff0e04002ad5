#!/bin/sh
# Starts the systemd of the root in $1, in the new namespaces that the caller has made.
# Its writes go to $2/changes. It gets its own /dev, and cannot change the clock.
# Of the kernel's settings it can change only those of the tests' own network, which Docker needs.
set -eu
mkdir "$2/work" "$2/root"
mount -t overlay -o "lowerdir=$1,upperdir=$2/changes,workdir=$2/work" overlay "$2/root"
cd "$2/root"
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom tty; do
  touch "dev/$device"
  mount --bind "/dev/$device" "dev/$device"
done
pivot_root . mnt
umount --lazy /mnt
exec env -i container=other \
  setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-sys_boot,-mknod,-syslog,-audit_control,-audit_read \
  /lib/systemd/systemd
