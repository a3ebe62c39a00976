# shellcheck shell=bash
# ./dev install FOLDER and ./dev package [FOLDER]: a program that needs only a C library, as a
# folder, or as an archive and two wheels.

# Copies the environment's libraries that these files load into a folder.
copy_libraries() {
  local deps=$1 folder=$2
  shift 2
  ldd "$@" | awk -v deps="$deps/" 'index($3, deps) == 1 { print $3 }' | xargs -n1 realpath -s | sort -u |
    xargs install -t "$folder"
}

# Those of the packages that the folder's libraries come from, and of the page's chart library.
copy_licences() {
  local deps=$1 root=$2 record source
  while read -r record; do
    source=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")
    mkdir -p "$root/licenses/$(basename "$record" .json)"
    grep '"license":' "$record" >"$root/licenses/$(basename "$record" .json)/NAME"
    [[ ! -d $source/info/licenses ]] || cp -r "$source"/info/licenses/. "$root/licenses/$(basename "$record" .json)"
  done < <(
    find "$root/lib" -type f -printf 'lib/%P"\n' | grep -lF -f /dev/stdin "$deps"/conda-meta/*.json
    ls "$(environment charts)"/conda-meta/plotly-*.json
  )
}

assemble() {
  local root=$1 deps patchelf cuda file
  deps=$(environment deps)
  patchelf=$(environment packaging)/bin/patchelf
  mkdir -p "$root"/{bin,lib/ucc,lib/ucx}
  install bazel-bin/cli/lockstep "$root/bin"
  cuda=$(bazel cquery --output=files //ops/cuda:library 2>/dev/null)
  [[ -z $cuda ]] || install "$cuda" "$root/lib"
  # UCC is opened on demand, and finds its parts beside itself. Those for GPUs are not used.
  local opened=("$deps"/lib/libucc.so.1 "$deps"/lib/ucc/libucc_{cl_basic,ec_cpu,mc_cpu,tl_self,tl_ucp}.so)
  mapfile -tO "${#opened[@]}" opened < <(find "$deps/lib/ucx" -name '*.so.0' ! -name '*cuda*' ! -name '*perftest*')
  for file in "${opened[@]}"; do install "$file" "$root/${file#"$deps/"}"; done
  copy_libraries "$deps" "$root/lib" bazel-bin/cli/lockstep ${cuda:+"$cuda"} "${opened[@]}"
  copy_licences "$deps" "$root"
  # The environment's own libraries find each other wherever they are.
  for file in "$root/bin/lockstep" ${cuda:+"$root/lib/${cuda##*/}"}; do
    # shellcheck disable=SC2016
    "$patchelf" --force-rpath --set-rpath '$ORIGIN/../lib' "$file"
  done
  "$deps/$(uname -m)-conda-linux-gnu/bin/strip" --strip-debug "$root"/lib/lib{stdc++,gcc_s}.so.*
  cp -rL --parents README.md CHANGELOG.md python/README.md docs examples deploy proto "$root"
}

install_program() {
  [[ $# == 1 ]] || die "usage: ./dev install FOLDER"
  local root
  # shellcheck disable=SC2154
  root=$(env --chdir="$start_folder" realpath -m "$1")
  [[ -z $(ls -A "$root" 2>/dev/null) ]] || die "$root is not empty; the program needs a folder of its own"
  build
  assemble "$root"
  echo "$root/bin/lockstep"
}

package() {
  local out name work
  out=$(realpath -m "${1:-dist}")
  build
  name=$(bazel-bin/cli/lockstep --version | tr ' ' -)-linux-$(uname -m)
  work=$(mktemp -d)
  # shellcheck disable=SC2064
  trap "rm -rf '$work'" EXIT
  assemble "$work/$name"
  mkdir -p "$out"
  tar --create --directory "$work" --owner=0 --group=0 --sort=name "$name" | gzip >"$out/$name.tar.gz" &
  local archiver=$! wheel=("$(environment packaging)/bin/python" -m hatchling build --target wheel --directory "$out")
  (
    cd python || exit
    LOCKSTEP_CLIENT_ONLY=1 "${wheel[@]}"
    LOCKSTEP_CLIENT_ONLY=0 LOCKSTEP_WHEEL_PROGRAM=$work/$name "${wheel[@]}"
  )
  wait "$archiver"
  echo "$out/$name.tar.gz"
}
