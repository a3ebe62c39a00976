# shellcheck shell=bash
# Peers that the tests take from Debian: Prometheus, Chromium and Slurm. Their packages are unpacked into
# the user's cache, so this needs no root and starts no service.

unpack_debian_packages() {
  local prefix=$1 package program wrapper
  local apt=(apt-get -qq -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt"
    -o "Dir::Cache::archives=$prefix/apt/archives" -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o APT::Update::Post-Invoke::= -o Acquire::Retries=2)
  mkdir -p "$prefix"/{apt/lists/partial,apt/archives/partial,bin} || return
  # Only what this machine lacks is fetched.
  timeout 300 "${apt[@]}" update &&
    xargs timeout 1200 "${apt[@]}" install --yes --download-only --no-install-recommends \
      <third_party/envs/debian.txt || return
  for package in "$prefix"/apt/archives/*.deb; do
    [[ ! -e $package ]] || dpkg-deb --extract "$package" "$prefix" || return
  done
  rm -r "$prefix/apt"
  echo "<fontconfig><dir>$prefix/usr/share/fonts</dir><dir>/usr/share/fonts</dir>" \
    "<cachedir>$prefix/fonts</cachedir></fontconfig>" >"$prefix/fonts.conf"
  local libraries=$prefix/usr/lib/$HOSTTYPE-linux-gnu
  for program in bin/{prometheus,promtool,chromedriver,sbatch,scancel,scontrol,sinfo,squeue,srun} \
    sbin/{munged,slurm{ctld,d,stepd}-wlm} lib/chromium/chromium; do
    [[ -x $prefix/usr/$program ]] || continue
    wrapper=$prefix/bin/$(basename "$program" -wlm)
    printf '#!/bin/bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' \
      "$libraries:$libraries/pulseaudio:$libraries/slurm-wlm:$prefix/lib/$HOSTTYPE-linux-gnu" "$prefix/fonts.conf" \
      "$prefix/usr/$program" >"$wrapper"
    chmod +x "$wrapper"
  done
}

# Prints the folder of their programs. Where they cannot be had, the tests look on PATH, or skip.
debian_programs() {
  local prefix
  # shellcheck disable=SC2154
  prefix=$cache/envs/debian-$(sha256sum third_party/envs/debian.txt | cut -c1-12)
  if [[ ! -e $prefix/.complete && -e /etc/debian_version ]]; then
    (
      flock --wait 1800 9 && [[ ! -e $prefix/.complete ]] || exit 0
      say "unpacking Debian's packages into $prefix"
      rm -rf "$prefix"
      if unpack_debian_packages "$prefix" >&2; then touch "$prefix/.complete"; else rm -rf "$prefix"; fi
    ) 9>"$cache/envs/.lock"
  fi
  echo "$prefix/bin"
}
