# shellcheck shell=bash
# Installs programs for .ci/run and tests/run. Each function fails if it cannot do so.

have() {
  command -v "$1" >/dev/null
}

# Never prompts for a password.
as_root() {
  if [[ $EUID == 0 ]]; then "$@"; else have sudo && sudo --non-interactive "$@"; fi
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive timeout 900 apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
}

package_lists_updated=

install_packages() {
  have apt-get && as_root true 2>/dev/null || return 1
  echo "installing $*" >&2
  [[ $package_lists_updated ]] || apt_get update >&2 || true
  package_lists_updated=yes
  apt_get install --yes "$@" >/dev/null
}

# provide PROGRAM PACKAGE
provide() {
  have "$1" || { install_packages "$2" && have "$1"; }
}

# Programs that no Debian package has go here, and the caller puts its bin on PATH.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/trueup-tests

# provide_from_conda PROGRAM CONDA_PACKAGE VERSION
provide_from_conda() {
  local folder=$cache/$1-$3
  if ! have "$1" && [[ ! -x $folder/bin/$1 ]] && have micromamba; then
    echo "installing $1 $3 into $folder" >&2
    timeout 600 micromamba create -q -y -p "$folder" -c conda-forge "$2=$3" >&2 || true
  fi
  # Only the program is linked, because its folder may also hold a git and an openssl.
  if [[ -x $folder/bin/$1 ]]; then mkdir -p "$cache/bin" && ln -sf "$folder/bin/$1" "$cache/bin/$1"; fi
  have "$1"
}

# provide_unpacked PROGRAM PACKAGE, for a package that would start a server if it were installed.
provide_unpacked() {
  if ! have "$1" && have apt-get; then
    local folder
    folder=$(mktemp -d)
    echo "unpacking $1 from $2 into $cache/bin" >&2
    [[ $package_lists_updated ]] || apt_get update >&2 || true
    package_lists_updated=yes
    (cd "$folder" && timeout 600 apt-get -qq download "$2" && dpkg-deb -x ./*.deb . &&
      install -D "usr/bin/$1" "$cache/bin/$1") >&2 || true
    rm -rf "$folder"
  fi
  have "$1"
}
