#!/bin/sh
# dpkg says "configure", and rpm how many versions are installed. With DPKG_ROOT, / is not the package's root.
case "$DPKG_ROOT$1" in
configure | [1-9]*) exec /usr/bin/nodeinit package-installed ;;
esac
