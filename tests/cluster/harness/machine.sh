#!/bin/sh
# Turns fresh namespaces into a machine that a kubelet can own. Run only by the `node` fixture.
#
#   CORES=n MEMORY_KIB=n NODE_ADDRESS=ip/bits SERVICE_IP=ip machine.sh CGROUP_CONTROLLERS...
set -eu

if ! grep -q keeper.py /proc/1/cmdline; then
    echo "refusing to run outside the test node's namespaces" >&2
    exit 1
fi

# These hold sockets and state at paths that no flag changes.
for folder in /run /var/lib /var/log; do
    mount --no-mtab -t tmpfs tmpfs "$folder"
done

# Replaces a file with standard input, for us alone.
cover() {
    copy=$(mktemp -p /run)
    cat > "$copy"
    mount --bind "$copy" "$1"
}

# The kubelet would set these for the whole host.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ ! -e "/proc/sys/$setting" ] || cover "/proc/sys/$setting" < "/proc/sys/$setting"
done
[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
[ ! -e /etc/resolv.conf ] || cover /etc/resolv.conf < /dev/null

# Mounted anew, /sys shows our network, and each cgroup hierarchy starts at our cgroup.
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in "$@"; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    case $controllers in name=*) options=none,$controllers ;; *) options=$controllers ;; esac
    mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
done

# The kubelet advertises what it reads here, so that pods of realistic sizes get scheduled.
sed "s/^MemTotal:.*/MemTotal: $MEMORY_KIB kB/" /proc/meminfo | cover /proc/meminfo
mount -t tmpfs tmpfs /sys/devices/system
mkdir /sys/devices/system/cpu
cd /sys/devices/system/cpu
echo "0-$((CORES - 1))" > online
for core in $(seq 0 $((CORES - 1))); do
    mkdir -p "cpu$core/topology"
    echo "$core" > "cpu$core/topology/core_id"
    echo 0 > "cpu$core/topology/physical_package_id"
done

mount --make-rshared /

# There is no route out. With no kube-proxy, the API server listens on its Service's own address.
ip link set lo up
ip address add "$SERVICE_IP/32" dev lo
# Left to itself, a bridge changes its hardware address as pods come and go.
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add "$NODE_ADDRESS" dev cni0
ip link set cni0 up
