#!/bin/sh
# Installs Redis or Valkey with the system's package manager, unless one is already on PATH.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }

if has redis-server || has valkey-server; then exit 0; fi

sudo=""
[ "$(id -u)" -eq 0 ] || sudo="sudo "

if has apt-get; then install="${sudo}apt-get update -qq && ${sudo}apt-get install -y -qq redis-server"
elif has brew; then install="brew install valkey"
elif has dnf; then install="${sudo}dnf install -y valkey || ${sudo}dnf install -y redis"
elif has pacman; then install="${sudo}pacman -S --noconfirm valkey"
elif has apk; then install="${sudo}apk add redis"
elif has zypper; then install="${sudo}zypper install -y redis"
else
    echo "Found no redis-server or valkey-server, and no package manager. Install one." >&2
    exit 1
fi

echo "No redis-server or valkey-server is on PATH. Installing one with: $install" >&2
sh -c "$install"
