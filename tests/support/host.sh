#!/usr/bin/env bash
# The first process of a host, in new namespaces: NAME ADDRESS HOME CHECKOUT SHARED_DIRECTORY.
# The checkout is hidden from it.
set -euo pipefail
hostname "$1"
mount --bind "$3" /mnt
mkdir -p /mnt/libraries /mnt/shared
mount --bind "$5" /mnt/shared
mount --bind "$4"/.venv/lib/python3*/site-packages /mnt/libraries
cd /mnt
for directory in "$4" /tmp /run /dev/shm; do mount -t tmpfs none "$directory"; done
printf '127.0.0.1 localhost\n%s %s\n' "$2" "$1" > /run/hosts
mount --bind /run/hosts /etc/hosts
sed '/^root:/ s|:/root:|:/mnt:|' /etc/passwd > /run/passwd
mount --bind /run/passwd /etc/passwd
touch /mnt/waiting
until ip link show wire > /dev/null 2>&1; do sleep 0.1; done
ip link set lo up
ip addr add "$2/16" dev wire
ip link set wire up
mkdir /run/sshd
/usr/sbin/sshd -D -e -f /dev/null -h /mnt/key -o AuthorizedKeysFile=/mnt/key.pub -o StrictModes=no -o UsePAM=yes \
    -o PasswordAuthentication=no 2> /mnt/sshd.log &
wait
