# `./run test numa`: binding under Debian's kernel, in an emulated host of 2 nodes and 12 CPUs.

# Unpacks the kernel under build/numa. It is never installed.
fetch_guest_kernel() {
  [[ -d build/numa/kernel ]] && return
  local package
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
  [[ -n $package ]] || { say "apt knows no linux-image-amd64: this suite needs Debian on x86-64, after apt-get update."; exit 1; }
  mkdir -p build/numa/partial
  (cd build/numa && apt-get download -qq "$package")
  dpkg-deb --fsys-tarfile build/numa/"$package"_*.deb |
    tar -x -C build/numa/partial --wildcards '*/vmlinuz-*' '*/drivers/virtio/*' '*/9p/*' '*/fs/netfs/*' '*/fs/*cache*'
  rm build/numa/*.deb
  mv build/numa/partial build/numa/kernel
}

# make_guest_initramfs COMMAND
make_guest_initramfs() {
  local root=build/numa/initramfs module
  rm -rf $root
  mkdir -p $root/bin
  cp /bin/busybox $root/bin/
  install -m 755 tests/bind/guest_init.sh $root/init
  printf '%s' "$1" >$root/command
  for module in virtio virtio_ring 'virtio_pci*' netfs fscache 9pnet 9pnet_virtio 9p; do
    find build/numa/kernel -name "$module.ko*" -exec cp {} $root/ \;
  done
  (cd $root && find . | busybox cpio -o -H newc 2>/dev/null) >build/numa/initramfs.cpio
}

test_numa() {
  install_packages qemu-system-x86 busybox-static
  fetch_guest_kernel
  make_guest_initramfs "cd ${PWD@Q} && PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run/tmp NPUKIT_TEST_GUEST=1 \
    .venv/bin/python -B -m pytest -q --color=no -p no:cacheprovider tests/bind/test_in_guest.py ${*@Q}"
  local options=(-accel tcg -cpu max -m 768 -smp 12,sockets=2,cores=6 -nodefaults -display none -serial stdio -no-reboot)
  local node
  mkdir -p build/numa/empty
  for node in 0 1; do
    options+=(-object "memory-backend-ram,id=memory$node,size=384M"
      -numa "node,nodeid=$node,cpus=$((node * 6))-$((node * 6 + 5)),memdev=memory$node"
      # A stand-in for an NPU: any PCI device with two MSI vectors whose masks can be set.
      -fsdev "local,id=npu$node,path=build/numa/empty,security_model=none,readonly=on"
      -device "virtio-9p-pci,fsdev=npu$node,mount_tag=npu$node,addr=1$node")
  done
  timeout --foreground 900 qemu-system-x86_64 "${options[@]}" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel build/numa/kernel/boot/vmlinuz-* -initrd build/numa/initramfs.cpio \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off numa_balancing=disable' </dev/null | tee build/numa/log
  grep -q '^guest status 0' build/numa/log
}
