# Fetches what the wheels carry from this machine's distribution, so they are the versions tested.

source_packages=(cpp-httplib fmtlib hiredis openssl prometheus-cpp spdlog sqlite3)
header_packages=(libcli11-dev libexpected-dev libucx-dev libutfcpp-dev libxxhash-dev nlohmann-json3-dev
  rapidjson-dev)

# An apt that also knows source packages, and changes nothing outside its folder.
private_apt() {
  local program=$1 state=$packaging/sources/apt
  shift
  "$program" -qq -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" -o "APT::Sandbox::User=$(id -un)" "$@"
}

make_private_apt() {
  local state=$packaging/sources/apt origin keyring
  origin=$(source /etc/os-release && echo "${ID^}")
  keyring=/usr/share/keyrings/${origin,}-archive-keyring.gpg
  mkdir -p "$state"/{lists/partial,cache}
  # shellcheck disable=SC2016  # The fields are apt's.
  apt-get indextargets --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' "Origin: $origin" |
    sort -u | sed "s|.*|deb [signed-by=$keyring] &\ndeb-src [signed-by=$keyring] &|" >"$state/sources.list"
  [[ -s $state/sources.list ]] || { say "Wheels are built on Debian or Ubuntu, after apt-get update."; exit 1; }
  logged private_apt apt-get update
}

# Unpacks the newest version that the mirror has, with the distribution's patches, as NAME.
fetch_source() {
  local name=$1 version
  for version in $(private_apt apt-cache showsrc --only-source "$name" | sed -n 's/^Version: //p' | sort -ruV); do
    if private_apt apt-get source --only-source --download-only "$name=$version" >"$packaging/log" 2>&1; then
      logged dpkg-source --extract "${name}_${version#*:}.dsc" "$name"
      keep_license "$name" "$version" "$name/debian/copyright"
      return
    fi
    say "Warning: the mirror lacks the source of $name $version. An older one may lack its fixes."
  done
  say "The source of $name cannot be fetched. See $packaging/log"
  exit 1
}

fetch_headers() {
  logged private_apt apt-get download "$1"
  dpkg-deb --extract "$1"_*.deb headers
  dpkg-deb --fsys-tarfile "$1"_*.deb | tar -xO --wildcards '*/copyright' >copyright
  keep_license "$1" "$(dpkg-deb --field "$1"_*.deb Version)" copyright
}

# keep_license NAME VERSION FILE: the file, and the common licences that it only refers to.
keep_license() {
  { printf '%s %s\n\n' "$1" "$2"; cat "$3"; } >"licenses/$1.txt"
  echo "$1 $2" >>versions
  local common
  for common in $(grep -o '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$3" | sort -u); do
    [[ ! -f $common ]] || cp -L "$common" licenses/
  done
}

fetch_sources() {
  local folder=$packaging/sources recipe name
  recipe=$(<scripts/packaging/sources.sh)
  is_made "$folder" "$recipe" && return
  say "Fetching the libraries' sources"
  mkdir -p "$folder/licenses"
  make_private_apt
  (
    cd "$folder"
    for name in "${source_packages[@]}"; do fetch_source "$name"; done
    for name in "${header_packages[@]}"; do fetch_headers "$name"; done
  )
  mark_made "$folder" "$recipe"
}
