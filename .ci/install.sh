# shellcheck shell=bash
# Installing Debian packages, for .ci/run and tests/run. Each function fails where it cannot.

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
