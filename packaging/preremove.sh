#!/bin/sh
# Not on an upgrade: dpkg says "remove", and rpm that 0 versions will be left. With DPKG_ROOT, / is not the package's root.
case "$DPKG_ROOT$1" in
remove | 0) exec /usr/bin/nodeinit package-removing ;;
esac
