#!/bin/sh
# Runs a command, and prints to standard error what its container uses:
#
#   sh -c SCRIPT MARKER LABELS COMMAND...
#
# It keeps to what dash, bash and busybox share. Whatever may fail runs in a subshell, so that only
# the command's status counts.
#
# recorder.py shortens each name that starts with an underscore. One with two is set before the
# command starts, so it keeps an underscore and cannot overwrite a variable of the step's.

__labels=$1
shift
set -f
# The shell's own remarks, such as "Killed", are dropped. 8 is the real standard error.
exec 8>&2 2>/dev/null

# Milliseconds on a steady clock. The leading 1 keeps 08 from being read as octal.
_clock() {
  IFS='. ' read __whole __hundredths _ </proc/uptime
  __now=$((__whole*1000+1${__hundredths}0))
}

_say() {
  echo $0 id=$__began $* >&8
}

# Tries the files of cgroup v2 and v1 in each of this process's groups. Most do not exist.
_sample() {
  while IFS=: read _ _key _value; do
    cd /sys/fs/cgroup/$_key || continue
    cd .$_value # This fails where the container's own group is mounted as the root.
    read _peak <memory.peak
    read _peak <memory.max_usage_in_bytes
    read _limit <memory.max
    read _limit <memory.limit_in_bytes
    read _cpu <cpuacct.usage
    for _file in memory.stat memory.events memory.oom_control cpu.stat; do
      while read _key _value; do
        case $_key in
          anon | rss) _heap=$_value ;;
          file | cache) _files=$_value ;;
          shmem) _shared=$_value ;;
          oom_kill) _kills=$_value ;;
          usage_usec) _cpu=${_value}000
        esac
      done <$_file
    done
  done </proc/self/cgroup
  _cpu_before=${_cpu_before-$_cpu}
  # The kernel's peak has the spikes between two samples, but also the page cache.
  _cache=$((_files-_shared>_cache?_files-_shared:_cache))
  for _value in $((_heap+_shared)) $((_peak-_cache)); do
    _need=$((_value>_need?_value:_need))
  done
}

_report() {
  _clock
  _say memory=$_need limit=$_limit kills=$_kills \
    cpu_ms=$(((_cpu-_cpu_before)/1000000)) ms=$((__now-__began))
}

_clock
__began=$__now
_say $__labels
# HUP, INT, QUIT, USR1, USR2, PIPE, ALRM and TERM are meant for the command, and must not end us.
__signals='1 2 3 10 12 13 14 15'

# Reports on growth and every ten minutes, so that a container that is killed leaves a figure.
(
  trap '' $__signals
  trap '_sample; _report; kill -9 $!; exit 0' PROF
  while kill -0 $$; do
    _sample
    [ $((_need>_shown?0:(_ticks+=1)%600)) = 0 ] && _report && _shown=$((_need*17/16))
    sleep 1 8>&- &
    wait $! || exit
  done
) >&2 &
__sampler=$!

# nvidia-smi is slow and may hang, so a process of its own asks it, ever less often.
while _value=$(exec 8>&- nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits); do
  _value=$(($(printf +%d $_value)))
  [ $((_value>_need)) = 1 ] && _say gpu_mi=$((_need=_value))
  sleep $((_ticks+=_ticks<15)) 8>&- || exit
done >&2 &
__gpu_sampler=$!

trap : $__signals
# recorder.py keeps one of these two branches.
if is_worker; then
  # Kubernetes signals this process alone, and a shell runs its traps only in `wait`.
  # A background command starts with INT and QUIT ignored, which bash and GNU env can undo.
  __undo='env --default-signal=2,3'
  $__undo sleep 0 || __undo=
  exec 9<&0
  (trap - 2 3; exec $__undo "$@" <&9 2>&8 8>&- 9>&-) &
  for _key in $__signals; do
    trap "kill -$_key $!; _signalled=1" $_key
  done
  # A signal ends `wait` too, with a status above 128.
  while _signalled=; wait $!; [ $((_status=$?)) -gt 128 -a "$_signalled" ]; do :; done
else
  # Argo signals the whole group, which reaches the command as it would without us.
  (exec "$@" 2>&8 8>&-)
  _status=$?
fi

kill -9 $__gpu_sampler
kill -PROF $__sampler
# A command that ends at once finds the sampler without its trap.
wait $__sampler || (_sample; _report)
_say exit=$_status $__labels
exit $_status
