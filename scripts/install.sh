# shellcheck shell=bash
# Sourced. `apt_install PACKAGE..` installs those of Debian's packages that are missing, and
# `pip_install PACKAGE..` installs into target/tools, which it puts first on PATH.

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

pip_install() {
    [ -x target/tools/bin/pip ] || python3 -m venv target/tools
    target/tools/bin/pip install --quiet --disable-pip-version-check "$@"
    export PATH="$PWD/target/tools/bin:$PATH"
}
