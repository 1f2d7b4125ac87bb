# Builds the libraries for one architecture, as static archives.
#
# Linked in and hidden, they cannot meet an engine's copies, and the command stays a plain program:
# with shared libraries beside it, it would have to start through Python. The functions below use
# the variables of make_libraries.

# cmake_library NAME [OPTION...]
cmake_library() {
  local name=$1
  shift
  logged cmake -S "$sources/$name" -B "$work/$name" -G Ninja --toolchain "$root/toolchain.cmake" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_CXX_STANDARD=20 -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DBUILD_SHARED_LIBS=OFF "$@"
  logged cmake --build "$work/$name" --parallel "$(nproc)" --target install
}

# c_library NAME FILE...
c_library() {
  local name=$1 file
  shift
  mkdir -p "$work/objects/$name"
  for file; do
    logged ccache "${tool}gcc" -O2 -fPIC -ffunction-sections -fdata-sections "-ffile-prefix-map=$packaging/=" \
      -c "$file" -o "$work/objects/$name/${file##*/}.o"
  done
  "${tool}ar" rcs "$prefix/lib/lib$name.a" "$work/objects/$name"/*.o
}

# conda-forge has this one as an archive already.
copy_zlib() {
  foreign_env "$architecture" "$root/zlib" zlib=1.3
  cp "$root/zlib/lib/libz.a" "$prefix/lib/"
  cp "$root"/zlib/include/{zconf,zlib}.h "$prefix/include/"
}

# The licences of what the distribution did not supply.
keep_other_licenses() {
  cp "$root/compiler/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" "$sources/licenses/libstdc++.txt"
  sed '/\*\//q' "$prefix/include/zlib.h" >"$sources/licenses/zlib.txt"
}

# Only its parser is used.
build_hiredis() {
  c_library hiredis "$sources"/hiredis/{alloc,read,sds}.c
  install -D -m 644 -t "$prefix/include/hiredis" "$sources"/hiredis/*.h
}

build_sqlite() {
  mkdir -p "$work/sqlite"
  logged env -C "$work/sqlite" "$sources/sqlite3/configure" --disable-tcl
  logged make -C "$work/sqlite" sqlite3.c
  c_library sqlite3 "$work/sqlite/sqlite3.c"
  cp "$work/sqlite/sqlite3.h" "$prefix/include/"
}

# TLS, HMAC and SHA-256 are all that is used. It reads no configuration and loads no module, since
# the host's belong to another OpenSSL.
build_openssl() {
  local unused=(aria async autoload-config bf blake2 camellia cast cmp cms comp ct dso dtls ec2m
    engine idea legacy md4 module ocb ocsp rc2 rc4 rmd160 seed shared siphash siv sm2 sm3 sm4
    srp srtp tests ts ui-console whirlpool)
  mkdir -p "$work/openssl"
  logged env -C "$work/openssl" PATH="$root/compiler/bin:$PATH" CC="ccache ${tool##*/}gcc" AR="${tool}ar" \
    RANLIB="${tool}ranlib" perl "$sources/openssl/Configure" "linux-$architecture" --prefix=/usr --libdir=lib \
    --openssldir=/etc/ssl "${unused[@]/#/no-}" -O2 -ffunction-sections -fdata-sections
  PATH=$root/compiler/bin:$PATH logged make -C "$work/openssl" -j "$(nproc)" build_libs
  cp "$work"/openssl/lib{crypto,ssl}.a "$prefix/lib/"
  install -D -m 644 -t "$prefix/include/openssl" {"$sources","$work"}/openssl/include/openssl/*.h
}

build_libraries() {
  say "Building the libraries for $architecture"
  mkdir -p "$prefix"/{lib,share}
  cp -r "$sources/headers/usr/include" "$prefix/"
  cp -r "$sources/headers/usr/share/cmake" "$prefix/share/"
  cmake_library fmtlib -DFMT_DOC=OFF -DFMT_TEST=OFF
  cmake_library spdlog -DSPDLOG_FMT_EXTERNAL=ON -DSPDLOG_BUILD_EXAMPLE=OFF -DSPDLOG_BUILD_TESTS=OFF
  cmake_library prometheus-cpp -DENABLE_{PULL,PUSH,COMPRESSION,TESTING}=OFF -DUSE_THIRDPARTY_LIBRARIES=OFF
  cmake_library cpp-httplib -DHTTPLIB_USE_{OPENSSL,ZLIB,BROTLI}_IF_AVAILABLE=OFF
  copy_zlib
  build_hiredis
  build_sqlite
  build_openssl
}

# make_libraries ARCHITECTURE
make_libraries() {
  local architecture=$1 root=$packaging/$1 sources=$packaging/sources work=$packaging/work/libraries-$1
  local prefix=$root/libraries/usr tool=$root/compiler/bin/$1-conda-linux-gnu- recipe
  recipe=$(cat scripts/packaging/libraries.sh "$root"/{toolchain.cmake,compiler/.recipe} "$sources/versions")
  if ! is_made "$root/libraries" "$recipe"; then
    build_libraries
    mark_made "$root/libraries" "$recipe"
  fi
  keep_other_licenses
}
