#!/bin/busybox sh
# The first process of the guest of `./run test numa`. It mounts the host's files read-only, runs
# /command among them, and powers off.
/bin/busybox --install -s /bin
# The modules' dependencies vary by kernel. Each round loads those whose needs are met.
for _ in 1 2 3 4; do
  for module in /*.ko*; do insmod "$module" 2>/dev/null && rm "$module"; done
done
mkdir /host
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run
mkdir /host/dev/shm /host/run/tmp
mount -t tmpfs tmpfs /host/dev/shm
# Unlike chroot, this leaves a real root, which `unshare` needs. The shell waits for the power-off
# by itself, since the root can no longer start a program then.
exec switch_root /host /bin/sh -c "$(cat /command); echo \"guest status \$?\"; echo o >/proc/sysrq-trigger; while :; do :; done"
