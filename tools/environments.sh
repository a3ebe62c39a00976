# shellcheck shell=bash
# Installs the environments of third_party/envs into the user's cache, and runs Bazel from them.

cache=${LOCKSTEP_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstep}

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$*"
  exit 1
}

download_micromamba() {
  local target=$1 platform checksum
  case $(uname -m) in
    x86_64) platform=linux-64 checksum=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3 ;;
    aarch64) platform=linux-aarch64 checksum=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7 ;;
    *) die "there is no toolchain for $(uname -m); lockstep builds on x86_64 and aarch64" ;;
  esac
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-$platform
  say "downloading micromamba"
  mkdir -p "$(dirname "$target")"
  if command -v curl >/dev/null; then
    curl -fsSL --connect-timeout 10 --max-time 300 -o "$target.part" "$url"
  else
    wget -q --timeout=30 --tries=2 -O "$target.part" "$url"
  fi || die "cannot download $url; put micromamba, mamba or conda on PATH and try again"
  sha256sum --check --status <<<"$checksum  $target.part" || die "$url has the wrong checksum"
  chmod +x "$target.part"
  mv "$target.part" "$target"
}

create_environment() {
  local file=$1 prefix=$2 installer
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    installer=$cache/bin/micromamba
    [[ -x $installer ]] || download_micromamba "$installer"
  fi
  # Of a wheel, only its own files are wanted.
  PIP_NO_DEPS=1 MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} \
    "$installer" env create --quiet --yes --prefix "$prefix" --file "$file"
}

# It follows the file's contents, so checkouts share an environment exactly when they ask for the
# same one.
environment_folder() { echo "$cache/envs/$1-$(sha256sum "third_party/envs/$1.yaml" | cut -c1-12)"; }

# Prints the folder of environment $1, installing it first if need be.
environment() {
  local file=third_party/envs/$1.yaml prefix
  prefix=$(environment_folder "$1")
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$cache/envs"
    (
      flock --wait 1800 9 || die "another ./dev has held $cache/envs/.lock for 30 minutes"
      [[ -e $prefix/.complete ]] && exit
      say "installing $file into $prefix"
      rm -rf "$prefix"
      create_environment "$file" "$prefix" >&2 || die "cannot install $file"
      touch "$prefix/.complete"
    ) 9>"$cache/envs/.lock" || exit
  fi
  echo "$prefix"
}

# That of `./dev cuda`, or else the one on PATH, or nothing.
find_nvcc() {
  local own
  own=$(environment_folder cuda)
  if [[ -e $own/.complete ]]; then echo "$own/bin/nvcc"; else command -v nvcc || true; fi
}

bazel() {
  local tools deps charts nvcc frontend=
  tools=$(environment bazel)
  deps=$(environment deps)
  charts=$(environment charts)
  nvcc=$(find_nvcc)
  [[ ${LOCKSTEP_CUDA_ARCHS:-} =~ ^([0-9]+(,[0-9]+)*)?$ ]] ||
    die "LOCKSTEP_CUDA_ARCHS: must list compute capabilities without their dots, such as 80,90"
  [[ -z $nvcc${CUDA_HOME:-} ]] || frontend=$(environment cudnn-frontend)
  # Bazel's helpers find their libraries only from an output root inside the environment.
  cat >".bazelrc.machine.$$" <<EOF
startup --output_user_root="$tools/share/bazel"
build --disk_cache="$cache/actions"
build --repo_env=LOCKSTEP_DEPS="$deps"
build --repo_env=LOCKSTEP_CHARTS="$charts"
build --repo_env=LOCKSTEP_NVCC="$nvcc"
build --repo_env=LOCKSTEP_CUDNN_FRONTEND="$frontend"
build --define=cuda_archs=${LOCKSTEP_CUDA_ARCHS:-}
build --repo_env=CC="$deps/bin/gcc"
build --repo_env=PATH="$deps/$(uname -m)-conda-linux-gnu/bin:/usr/bin:/bin"
EOF
  mv ".bazelrc.machine.$$" .bazelrc.machine
  # The package's bin/bazel splits arguments at spaces.
  JAVA_HOME=$tools/lib/jvm "$tools/bin/bazel-real" "$@"
}
