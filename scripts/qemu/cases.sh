#!/bin/bash
# Runs in the guest. With no argument it starts the servers and goes through each kind of host; each pass runs this
# file again, as an ordinary user.
cordon=/opt/cordon/native/cordon
origin=192.0.2.10

says() {
  local said
  said=$(eval "$2")
  [ "$said" = "$1" ] || { echo "\`$2\` said '$said', not '$1'" && exit 1; }
}
refuses() {
  (eval "$1") >/dev/null
  case $? in 0 | 127) echo "\`$1\` was not refused" && exit 1 ;; esac
}
# Runs the checks on standard input in one sandbox, since each start is slow under emulation.
inside() {
  local status=0
  timeout -s KILL 600 $cordon -s ../settings.json -c "$(declare -f says refuses listen_on && cat && echo 'exit 42')" || status=$?
  [ $status = 42 ]
}
await() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; false; }
is_running() { cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep "$1" >/dev/null; }
is_gone() { ! is_running "$1"; }
# Answers "own" on each address. socat also makes a datagram pair, which on these kernels the broker has to supply.
listen_on() { for address in "$@"; do socat "$address,fork" 'SYSTEM:echo own' & done; }

case_doctor() {
  $cordon doctor --json >report
  grep "\"backend\": *\"$backend\"" report
}
case_writes() {
  inside <<'END'
    says moved 'mkdir -p a/b && echo moved >a/b/f && mv a/b/f a/g && chmod 600 a/g && ln -s g a/l && cat a/l'
    says kept 'echo kept away >kept && truncate -s 4 kept && cat kept'
    says more 'echo more >"$TMPDIR/f" && cat "$TMPDIR/f"'
    refuses 'echo x >../outside/new'
    refuses 'rm ../outside/file'
    refuses 'chmod 777 ../outside/file'
    # Landlock has no right for truncation before its third version.
    refuses 'socat -u OPEN:../outside/file,rdonly,trunc -'
END
  [ "$(cat kept)" = kept ]
  [ "$(cat ../outside/*)" = public ]
}
case_reads() {
  inside <<'END'
    says public 'cat ../outside/file'
    refuses 'cat ../secrets/key'
    refuses 'ln -s ../secrets/key link; cat link'
    refuses 'grep private .env'
END
}
case_protected_names() {
  inside <<'END'
    says fine 'echo fine >.git/HEAD && cat .git/HEAD'
    refuses 'echo x >>.git/config'
    refuses 'echo x >.git/hooks/pre-commit'
    refuses 'mv .git moved'
    refuses 'echo x >.bashrc'
    refuses 'echo x >draft && mv draft .mcp.json'
END
  [ "$(cat .git/config)" = config ]
  [ ! -e .bashrc ]
}
case_hosts() {
  inside <<END
    says hello 'curl -fsS http://allowed.test/'
    says hello 'curl -fsS --proxytunnel http://allowed.test/'
    refuses 'curl -fsS http://denied.test/'
    refuses 'curl -fsS --noproxy "*" http://denied.test/'
    refuses 'curl -fsS --noproxy "*" http://$origin/'
    refuses 'curl -fsS --noproxy "*" http://127.0.0.1/'
END
}
case_hosts_without_proxy() {
  # The name server needs a network namespace.
  [ $backend = namespaces ] && check='says hello' || check=refuses
  inside <<<"$check 'curl -fsS --noproxy \"*\" http://allowed.test/'"
}
case_own_port() {
  inside <<'END'
    listen_on TCP4-LISTEN:8123
    says own 'socat -u TCP4:127.0.0.1:8123,retry=300,interval=1 -'
END
}
case_unix_sockets() {
  says unlisted 'socat -u UNIX-CONNECT:/run/unlisted.sock -'
  says unlisted 'socat -u ABSTRACT-CONNECT:unlisted -'
  inside <<'END'
    listen_on UNIX-LISTEN:own.sock "UNIX-LISTEN:$TMPDIR/own.sock"
    for path in own.sock "$TMPDIR/own.sock"; do
      says own "socat -u UNIX-CONNECT:$path,retry=300,interval=1 -"
    done
    says listed 'socat -u UNIX-CONNECT:/run/listed.sock -'
    refuses 'socat -u UNIX-CONNECT:/run/unlisted.sock -'
    refuses 'ln -s /run/unlisted.sock link.sock; socat -u UNIX-CONNECT:link.sock -'
    refuses 'socat -u ABSTRACT-CONNECT:unlisted -'
END
}
case_signals() {
  sleep 601 &
  inside <<END
    says 143 'sleep 600 & sleep 1; kill \$!; wait \$!; echo \$?'
    refuses 'kill $!'
END
  kill $!
  $cordon -s ../settings.json -c 'trap "exit 7" TERM; setsid sleep $((600 + 2)) & wait' &
  await is_running 'sleep 60[2]'
  kill $!
  wait $! || status=$?
  [ "$status" = 7 ]
  await is_gone 'sleep 60[2]'
}
case_limits() {
  echo '{"limits": {"timeoutMs": 1000}}' >../time.json
  $cordon -s ../time.json -c 'sleep 603' 2>&1 | tee said | grep timeoutMs
  await is_gone 'sleep 60[3]'
  echo '{"limits": {"maxMemoryMB": 40, "timeoutMs": 120000}}' >../memory.json
  text='dd if=/dev/zero of=/dev/null bs=1M count=1 && echo small; dd if=/dev/zero of=/dev/null bs=100M'
  $cordon -s ../memory.json -c "$text" 2>&1 | tee said
  grep -x small said
  grep maxMemoryMB said
}
case_addon() {
  timeout -s KILL 600 node /opt/cordon/scripts/qemu/addon.cjs "$backend"
}

# Each case gets a new workspace under $1.
run_cases() {
  for name in "${@:2}"; do
    folder=$(mktemp -d "$1/case-XXXXXX")
    (
      set -eE
      trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR
      cd "$folder"
      mkdir -p work/.git/hooks outside secrets
      echo public >outside/file
      echo private | tee secrets/key >work/.env
      echo config >work/.git/config
      echo '{
        "filesystem": { "allowWrite": ["."], "denyRead": ["../secrets", ".env"] },
        "network": { "allowedDomains": ["allowed.test"], "allowUnixSockets": ["/run/listed.sock"] }
      }' >settings.json
      cd work
      "case_$name"
    ) >/tmp/log 2>&1 </dev/null
    if [ $? = 0 ]; then echo "ok    $title: $name"; else echo "FAIL  $title: $name" && sed 's/^/        /' /tmp/log; fi
  done
}

# pass FOLDER TITLE CASE...
pass() {
  title="$backend, $2" su user -c "PATH=$PATH bash /cases.sh $1 ${*:3}" | tee -a /results
}

serve() {
  ip route add local $origin dev lo
  echo "127.0.0.1 localhost
$origin allowed.test denied.test" >/etc/hosts
  mkdir /www
  echo hello >/www/index.html
  httpd -p 0.0.0.0:80 -h /www
  for name in listed unlisted; do socat UNIX-LISTEN:/run/$name.sock,fork,mode=666 "SYSTEM:echo $name" & done
  socat ABSTRACT-LISTEN:unlisted,fork 'SYSTEM:echo unlisted' &
  await test -S /run/unlisted.sock
}

main() {
  uname -mr
  serve
  mkdir -m 777 /home/user /mnt/user
  sysctl -qw kernel.yama.ptrace_scope=1 || echo 'FAIL  the kernel has no Yama' | tee -a /results
  for backend in namespaces landlock; do
    export backend
    [ $backend = landlock ] && sysctl -qw user.max_user_namespaces=0
    if grep -q ipv6.disable /proc/cmdline; then
      pass /home/user 'no IPv6' hosts hosts_without_proxy own_port addon
    else
      pass /home/user tmpfs doctor writes reads protected_names hosts hosts_without_proxy own_port \
        unix_sockets signals limits addon
      pass /mnt/user 9p writes reads protected_names
    fi
  done
  echo "$(grep -c ^ok /results) passed, $(grep -c ^FAIL /results) failed"
}

if [ $# = 0 ]; then main; else run_cases "$@"; fi
