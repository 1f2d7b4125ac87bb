#!/bin/busybox sh
# The first process of the guest of `./run test arm_kernel`. It mounts the checkout read-only, runs
# the tests that depend on the kernel, and powers off.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
ip link set lo up
for module in netfs 9pnet 9pnet_virtio 9p; do insmod /$module.ko*; done
checkout=$(cat /checkout)
mkdir -p "$checkout"
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 host "$checkout"
ln -s "$checkout/build/arm/root/usr/lib" /lib
# iconv loads its encodings from /usr/lib.
mkdir -p /usr
ln -s /lib /usr/lib
cd "$checkout/build/arm/build/tests" || poweroff -f

export NPUKIT_TEST_EMULATED=1
status=0
run() {
  program=$1
  shift
  echo "==> $program $*"
  "./${program}_test" --gtest_brief=1 --gtest_color=no "$@" || status=1
}

grep -m1 KernelPageSize /proc/self/smaps
grep Hugepagesize /proc/meminfo
for program in base/base disk/disk store/store store/store_threads; do run $program; done
run eviction/eviction --gtest_filter='Policy.*'
echo always >/sys/kernel/mm/transparent_hugepage/shmem_enabled
run store/store --gtest_filter='Api.*:*Oversized*'
echo 8 >/proc/sys/vm/nr_hugepages
run store/store --gtest_filter='*Reserved*Page*'
echo "guest status $status"
poweroff -f
