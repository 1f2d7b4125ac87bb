# `./run test arm_kernel`: the store under Debian's arm64 kernel with 16 KiB pages, whose huge pages
# have 32 MiB. Unlike QEMU's user emulation, a kernel refuses a range that is not of whole pages.

# Unpacks the kernel, which Debian 12 has among its backports, and BusyBox in build/arm/guest.
fetch_arm_guest() {
  [[ -d build/arm/guest ]] && return
  local mirror codename sources=$PWD/build/arm/guest.list
  read -r mirror codename < <(apt-get indextargets --format '$(REPO_URI) $(CODENAME)' 'Label: Debian' | sort)
  printf "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror %s main\n" \
    "$codename" "$codename-backports" >"$sources"
  local apt=(arm_apt -o Dir::Etc::SourceList="$sources" -o Dir::Etc::SourceParts=-)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends -y -t "$codename-backports" \
    linux-image-arm64-16k busybox-static
  mkdir -p build/arm/partial
  dpkg-deb --fsys-tarfile build/arm/apt/archives/linux-image-[0-9]*.deb |
    tar -x -C build/arm/partial --wildcards '*/vmlinuz-*' '*/9p/*' '*/fs/netfs/*'
  dpkg-deb -x build/arm/apt/archives/busybox-static_*.deb build/arm/partial
  rm -r build/arm/apt/archives
  mv build/arm/partial build/arm/guest
}

make_arm_initramfs() {
  local root=build/arm/initramfs
  rm -rf $root
  mkdir -p $root/bin
  find build/arm/guest -type f -name '*.ko*' -exec cp {} $root/ \;
  find build/arm/guest -type f -path '*/bin/busybox' -exec cp {} $root/bin/ \;
  install -m 755 tests/arm/guest_init.sh $root/init
  echo "$PWD" >$root/checkout
  (cd $root && find . | cpio --quiet -o -H newc) >build/arm/initramfs.cpio
}

test_arm_kernel() {
  install_packages qemu-system-arm cpio
  build_for_arm base_test disk_test eviction_test store_test store_threads_test
  fetch_arm_guest
  make_arm_initramfs
  timeout --foreground 1800 qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 2048 \
    -nodefaults -display none -serial stdio -no-reboot \
    -virtfs local,path=.,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel build/arm/guest/boot/vmlinuz-* -initrd build/arm/initramfs.cpio \
    -append 'console=ttyAMA0 loglevel=1 panic=-1 mitigations=off' </dev/null | tee build/arm/guest.log
  grep -q '^guest status 0' build/arm/guest.log
}
