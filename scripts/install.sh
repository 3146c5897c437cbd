# shellcheck shell=bash
# Sourced. `apt_install PACKAGE..` installs those of Debian's packages that are missing.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. Install the like of these and run this again: $*" >&2
        exit 1
    fi
    if [ "$(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>&1 | sort -u)" != installed ]; then
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    fi
}
