#!/bin/sh
# Runs a command, and prints to standard error what its container uses:
#
#   sh -c SCRIPT MARKER LABELS [inputNAME=VALUE]... COMMAND...
#
# It keeps to what dash, bash and busybox share. Whatever may fail runs in a subshell, so that only
# the command's status counts.
#
# recorder.py shortens each name that starts with an underscore. It also decides each `if` on one
# word, such as `if has_gpus`, so that a step carries only the parts that it needs.

_labels=$1 _gpu_reader=
shift
set -f +eu
# The shell's own remarks, such as "Killed", are dropped. 8 is the real standard error.
exec 8>&2 2>/dev/null

# Becomes a command, with the variables that this shell was started with. Shells drop names such as
# db.url, and set IFS, RANDOM and others. The byte 377, which no UTF-8 has, stands in for NUL.
_become() {
  set -f
  if _all=$(exec 2>/dev/null; env tr '\0' '\377' </proc/$$/environ); then
    LC_ALL=C IFS=$(printf '\377')
    for _word in $_all; do
      _key=${_word%%=*}
      case $_key in
        *[!_a-zA-Z0-9]* | [0-9]*) ;;
        *) eval "_value=\${$_key-.}"; [ "$_key=$_value" = "$_word" ] && continue
      esac
      set -- "$_word" "$@"
    done
    case $1 in *=*) set -- env -- "$@"; esac
  fi
  exec "$@"
}

# Milliseconds on a steady clock. The leading 1 keeps 08 from being read as octal.
_clock() {
  IFS='. ' read _whole _hundredths _ </proc/uptime
  _now=$((_whole*1000+1${_hundredths}0))
}

_say() {
  echo $0 id=$_began $* >&8
  if keeps_record; then
    [ "$_keep" -a -w /dev/termination-log ] && echo $0 id=$_began $* >>/dev/termination-log
  fi
}

# True on growth, and at ever longer intervals, so that a container that is killed leaves a figure.
_is_due() {
  [ $(((_ticks+=1)>_next|_need>_shown)) = 1 ] &&
    _shown=$((_need*17/16)) _next=$((_ticks+3+(_ticks<2400?_ticks/4:600)))
}

# Tries the files of cgroup v2 and v1 in each of this process's groups. Most do not exist.
_sample() {
  while IFS=: read _ _key _value; do
    cd /sys/fs/cgroup/$_key || continue
    cd .$_value # This fails where the container's own group is mounted as the root.
    read _peak <memory.peak
    read _peak <memory.max_usage_in_bytes
    read _kernel <memory.kmem.max_usage_in_bytes
    read _limit <memory.max
    read _limit <memory.limit_in_bytes
    read _cpu <cpuacct.usage
    for _file in memory.stat memory.events memory.oom_control cpu.stat; do
      while read _key _value; do
        case $_key in
          anon | rss) _heap=$_value ;;
          file | cache) _files=$_value ;;
          shmem) _shared=$_value ;;
          slab_rec*) _kernel=$_value ;;
          oom_kill) _kills=$_value ;;
          throttled_t*) _held_back=$_value ;;
          throttled_u*) _held_back=${_value}000 ;;
          usage_usec) _cpu=${_value}000
        esac
      done <$_file
    done
  done </proc/self/cgroup
  : ${_cpu_before=$_cpu} ${_held_back_before=$_held_back}
  # The kernel's peak has the spikes between two samples, but also its caches of files and names.
  _cache=$(((_value=_files-_shared+_kernel)>_cache?_value:_cache))
  for _value in $((_heap+_shared)) $((_peak-_cache)); do
    _need=$((_value>_need?_value:_need))
  done
}

_report() {
  _clock
  _say memory=$_need limit=$_limit kills=$_kills cpu_ms=$(((_cpu-_cpu_before)/1000000)) \
    throttled_ms=$(((_held_back-_held_back_before)/1000000)) ms=$((_now-_began)) at=$_date
}

# Runs some code when the command has ended. Signal 26 says that its last lines are to be kept.
_at_end() {
  trap "trap '' 27; $1" 27
  if keeps_record; then
    trap "trap '' 26; _keep=1; $1" 26
  fi
}

# A subshell's $$ is its parent's.
_print_pid() {
  read _value _ </proc/self/stat
  echo $_value
}

if has_inputs; then
  _trim() {
    _value=$*
  }

  # An input may turn out to be any text, a secret included. Only a number or a quantity is printed.
  while [ "${1#input*=}" != "$1" ]; do
    _trim ${1#*=}
    _digits=$_value
    for _word in [bB] [iI] [kKmMgGtTpPeE] \ ; do
      _digits=${_digits%$_word}
    done
    case $_digits in '' | *[!-+.0-9eE]*) _digits=x; esac
    LC_ALL=C printf %g $_digits >&2 && _number=$_digits${_value##*[ .0-9]} || _number=?
    if has_choices; then
      # Text that the formula itself names comes as input@N=TEXT, and is printed as @N.
      for _word; do
        case ${1%%=*}$_word in inputinput@*="$_value") _key=${_word%%=*} _number=${_key#input}; esac
      done
      case $1 in input@*) shift; continue; esac
    fi
    _labels="$_labels ${1%%=*}=$_number"
    shift
  done
fi

_clock
_began=$_now
_date=$(date +%s)
_say $_labels
# HUP, INT, QUIT, USR1, USR2, PIPE, ALRM and TERM are meant for the command, and must not end us.
_signals='1 2 3 10 12 13 14 15'
trap '' $_signals

(
  _at_end '_sample; _report; kill -9 $!; exit 0'
  while kill -0 $$; do
    _sample
    _is_due && _report
    sleep 1 8>&- &
    wait $! || exit
  done
) >&2 &
_sampler=$!

if has_gpus; then
  # The masks have a bit for each device. The memory of nvidia-smi is no need of the step's.
  _report_gpus() {
    while read _key _value _; do
      [ $_key = RssAnon: ] && _own=$_value
    done </proc/$_pid/status
    _say gpu_mi=$_need gpu_rows=$_rows gpu_percent=$_percent gpu_seen=$_seen gpu_used=$_used \
      own_ki=$_own
  }

  trap '' 26 27
  (
    _print_pid
    # A privileged container sees every device of the node.
    case $NVIDIA_VISIBLE_DEVICES in GPU-*) _only="-i $NVIDIA_VISIBLE_DEVICES"; esac
    exec 8>&- nvidia-smi $_only --query-gpu=index,memory.used,utilization.gpu \
      --format=csv,noheader,nounits -lms 500
  ) | (
    read _pid
    trap '[ $_seen ] && _report_gpus; kill -9 $_pid' EXIT
    _at_end exit
    while IFS=', ' read _index _memory _busy && kill -0 $$; do
      [ "$_memory" -ge 0 ] || continue # It may be [N/A].
      [ $_index = ${_first=$_index} ] && _sum=0 && [ $_seen ] && _is_due && _report_gpus
      : $((_need=(_sum+=_memory)>_need?_sum:_need)) $((_seen|=1<<_index))
      [ "$_busy" -ge 0 ] && : $((_rows+=1)) $((_percent+=_busy)) $((_used|=(_busy>0)<<_index))
    done
  ) >&2 &
  _gpu_reader=$!
  trap - 26 27
fi

# Sends each signal on to a process, or to a group. A kill that follows TERM is not for memory.
_pass_on() {
  for _key in $_signals; do
    trap "kill -$_key $1; [ $_key = 15 ] && _say signal=15; _signalled=1" $_key
  done
}

if is_worker; then
  # Kubernetes signals this process alone, and a shell runs its traps only in `wait`.
  # A background command starts with INT and QUIT ignored, which bash and GNU env can undo.
  _undo='env --default-signal=2,3'
  $_undo sleep 0 || _undo=
  exec 9<&0
  (trap - $_signals; _become $_undo "$@" <&9 2>&8 8>&- 9>&-) &
  _pass_on $!
  # bash's `wait` never returns if a signal comes just as the command ends, as after `kill 0`.
  while [ "$BASH" ] && kill -0 $! && sleep .3; do :; done
  # A signal ends `wait` too, with a status above 128.
  while _signalled=; wait $!; [ $((_status=$?)) -gt 128 -a "$_signalled" ]; do :; done
else
  # Argo signals the whole group, which reaches the command as it would without us. One that leads
  # a group of its own, as `timeout` does, is told by the end of this pipe.
  exec 9>&1
  (
    (trap - $_signals; _print_pid; _become "$@" >&9 2>&8 8>&- 9>&-)
    echo $?
  ) | (
    read _pid
    _pass_on -$_pid
    while _signalled=; ! read _status && [ $_signalled ]; do :; done
    exit ${_status:-137}
  )
  _status=$?
fi

_end=27
if keeps_record; then
  # Argo would show the lines of a step that has failed as its error.
  [ $_status = 0 ] && _end=26 _keep=1
fi
# A reader may not have its trap yet, and `wait` would wait for an nvidia-smi that is stuck.
for _pid in $_gpu_reader $_sampler; do
  while kill -$_end $_pid; do (:); done
done
# A command that ends at once finds the sampler without its trap.
wait $_sampler || (_sample; _report)
_say exit=$_status $_labels
exit $_status
