// Every hog here stops by itself, well past its limit, so that a broken limit fails a test and not the machine.
// Passes: namespaces, landlock, root, landlock-root
import assert from 'node:assert/strict'
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { test } from 'node:test'
import cordon from '../index.js'
import { cli, follow, isLandlock, run, sandbox, sleeper, succeeds, workspace } from './support/index.mjs'

const spin = (seconds) => `(ulimit -t ${seconds}; while :; do :; done)`
const hold = (megabytes) => `dd if=/dev/zero bs=${megabytes}M count=1 2>/dev/null | sleep 30`
const HOGS = [
  ['a command that never ends', 'timeoutMs', 300, "trap '' TERM; sleep 60"],
  ['a busy loop', 'maxCpuSeconds', 0.3, spin(10)],
  ['a detached busy loop', 'maxCpuSeconds', 0.3, `(${spin(10)} &); sleep 60`],
  ['a run of short busy processes', 'maxCpuSeconds', 0.3, 'for n in $(seq 1000); do seq 500000 > /dev/null; done'],
  ['a memory hog', 'maxMemoryMB', 64, hold(200)],
  ['several small memory hogs', 'maxMemoryMB', 64, `for n in 1 2 3 4 5; do ${hold(30)} & done; wait`],
  ['a disk filler', 'maxDiskMB', 8, 'for n in $(seq 40); do head -c 1000000 /dev/zero > f$n; done; sleep 30'],
  ['an output flood', 'maxOutputBytes', 100_000, 'yes | head -c 50000000'],
  ['an output flood on stderr', 'maxOutputBytes', 100_000, 'yes | head -c 50000000 >&2'],
]

/** Starts a command in another sandbox. The function returned shows that it is still at work. */
async function neighbour(t) {
  const box = await sandbox(t)
  const child = box.spawn('sh', ['-c', 'while read word; do /bin/echo "$word"; done'])
  const hear = follow(child.stdout)
  return async () => {
    child.stdin.write('still here\n')
    await hear(/still here/)
    await succeeds(box.exec('true'))
  }
}

for (const [hog, limit, max, command] of HOGS) {
  test(`${limit} stops ${hog}, and a neighbour goes on`, async (t) => {
    workspace(t)
    const assertNeighbourWorks = await neighbour(t)
    const box = await sandbox(t, { filesystem: { allowWrite: ['.'] }, limits: { [limit]: max } })
    const result = await box.exec(command)
    assert.equal(result.limit, limit)
    assert.notEqual(result.exitCode, 0)
    assert.ok(result.stdout.length + result.stderr.length < 101_000)
    await assertNeighbourWorks()
    const modest = await box.exec('echo fine | tee file', { limits: { timeoutMs: null } })
    assert.deepEqual([modest.stdout, modest.limit], ['fine\n', null])
  })
}

test('timeoutMs stops a command whose program never loads', async (t) => {
  workspace(t, { program: '#!/bin/sh\necho ran' })
  fs.chmodSync('program', 0o755)
  const box = await sandbox(t, { limits: { timeoutMs: 300 } })
  // Whoever opens a leased file waits for its holder, as on a file system that has stalled.
  const lease = `import fcntl, os, signal
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open('program', os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('leased', flush=True)
input()`
  const holder = spawn('python3', ['-c', lease])
  t.after(() => holder.kill())
  await follow(holder.stdout)(/leased/)
  const { limit, signal, stdout } = await box.exec(['./program'])
  assert.deepEqual([limit, signal, stdout], ['timeoutMs', 'SIGKILL', ''])
  const open = () => fs.openSync('program', fs.constants.O_NONBLOCK)
  assert.throws(open, { code: 'EAGAIN' }, 'the command lasted until the kernel broke the lease')
  holder.stdin.end('\n')
  await once(holder, 'exit')
  assert.equal(await succeeds(box.exec(['./program'], { limits: { timeoutMs: null } })), 'ran')
})

test('maxProcesses stops a fork bomb, and a neighbour goes on', async (t) => {
  workspace(t)
  const assertNeighbourWorks = await neighbour(t)
  const [box, { command, count }] = [await sandbox(t, { limits: { maxProcesses: 20 } }), sleeper()]
  // At most 64 leaves, each of which stays.
  const bomb = `split() { [ $1 = 0 ] && exec ${command}; split $(($1 - 1)) & split $(($1 - 1)); }; split 6 & read done`
  const child = box.spawn('sh', ['-c', bomb])
  await follow(child.stderr)(/fork/i)
  await assertNeighbourWorks()
  assert.ok(count() < 20, `${count()} processes`)
  child.stdin.end()
  await child.exited
  assert.equal(count(), 0)
  await succeeds(box.exec('for n in $(seq 40); do /bin/true; done'))
})

test('files in /dev/shm count', async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxMemoryMB: 16, maxDiskMB: 16 } })
  // Without mounts, /dev/shm leads to the temporary folder, which is on disk.
  assert.equal(
    (await box.exec('head -c 50000000 /dev/zero > /dev/shm/fill; sleep 30')).limit,
    isLandlock ? 'maxDiskMB' : 'maxMemoryMB',
  )
})

test('maxFileDescriptors cannot be raised', async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxFileDescriptors: 50 } })
  assert.equal(await succeeds(box.exec('ulimit -n 51 2>/dev/null; ulimit -n')), '50')
})

test('Node starts under the strict preset, and its usage is reported', async (t) => {
  workspace(t)
  const { exitCode, usage } = await (await sandbox(t, cordon.presets.strict)).exec('node -e "Buffer.alloc(6e7, 1)"')
  assert.equal(exitCode, 0)
  assert.ok(
    usage.peakMemoryMB > 55 && usage.peakMemoryMB < 512 && usage.cpuMs > 0 && usage.wallMs > 0,
    JSON.stringify(usage),
  )
})

test('a warning comes once, at four fifths', async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxOutputBytes: 1000 } })
  const warnings = []
  const child = box.spawn('sh', ['-c', 'head -c 900 /dev/zero; read go; echo more; sleep 0.1'])
  box.on('limitWarning', ({ limit, current, max }) => warnings.push([limit, current, max]) && child.stdin.end('\n'))
  assert.equal((await child.exited).limit, null)
  assert.deepEqual(warnings, [['maxOutputBytes', 900, 1000]])
})

test('limits hold while JavaScript is blocked, and on the command line', async (t) => {
  workspace(t)
  const limits = { timeoutMs: 200 }
  const box = await sandbox(t, { limits })
  assert.equal(String(spawnSync(box.wrap('sleep 30; echo late'), { shell: true }).stdout), '')
  fs.writeFileSync('settings.json', JSON.stringify({ limits }))
  const { exitCode, stdout, stderr } = await run([cli, '-s', 'settings.json', '-c', 'sleep 30; echo late'])
  assert.ok(exitCode !== 0 && stdout === '')
  assert.match(stderr, /timeoutMs/)
})

test("Cordon's own threads leave no room under maxProcesses", async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxOutputBytes: 1000 } })
  for (const redirection of ['', '2>&1']) {
    const forking = (maxProcesses) =>
      run(
        `${box.wrap("exec perl -e 'print defined(fork) ? wait > 0 : 0'", { limits: { maxProcesses } })} ${redirection}`,
      )
    assert.deepEqual([(await forking(1)).stdout, (await forking(2)).stdout], ['0', '1'])
  }
})

test('memory counts once while a process starts a program', async (t) => {
  workspace(t)
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] }, limits: { maxMemoryMB: 100 } })
  // Opening the FIFO holds the child between vfork and execve.
  const spawning = `import os
held = b'x' * (60 << 20)
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'gate', os.O_RDONLY, 0)])`
  fs.writeFileSync('spawning.py', spawning)
  const { limit, usage } = await box.exec('mkfifo gate; (sleep 1; : > gate) & python3 spawning.py')
  assert.deepEqual([limit, usage.peakMemoryMB < 100], [null, true])
  const copying = `import os, time\nheld = bytearray(60 << 20)\nos.fork()\nheld[::4096] = b'x' * (15 << 10)\ntime.sleep(30)`
  assert.equal((await box.exec(['python3', '-c', copying])).limit, 'maxMemoryMB')
})

test('shared memory counts after its writers have ended, and not before it is written', async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxMemoryMB: 100 } })
  const writing = (parts, seconds) => `import mmap, os, time
shared = mmap.mmap(-1, 300 << 20)
for part in range(${parts}):
  if os.fork() == 0:
    for at in range(part * 20 << 20, (part + 1) * 20 << 20, 4096): shared[at] = 1
    os._exit(0)
  os.wait()
time.sleep(${seconds})`
  assert.equal((await box.exec(['python3', '-c', writing(15, 30)])).limit, 'maxMemoryMB')
  assert.equal((await box.exec(['python3', '-c', writing(1, 0.2)])).limit, null)
})

test('a process that /proc hides is held to the limits too', async (t) => {
  const hog = `import ctypes, os, sys, threading, time
def fill():
    file = os.memfd_create('hog') if sys.argv[2] == 'memory' else 1
    time.sleep(0.3)
    for _ in range(int(sys.argv[3])): os.write(file, bytes(1 << 20)); time.sleep(0.005)
    time.sleep(0.5)
    os._exit(0)
threading.Thread(target=fill).start()
if sys.argv[1] != 'whole': ctypes.CDLL(None).pthread_exit(0)`
  workspace(t, { 'hog.py': hog })
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] } })
  await succeeds(box.exec('cp -L /usr/bin/python3 unreadable && chmod 111 unreadable'))
  // On Landlock, a program that cannot be read cannot open its libraries.
  for (const start of ['/usr/bin/python3 - without-first-thread', ...(isLandlock ? [] : ['./unreadable - whole'])]) {
    const attempt = (words, limits) => box.exec(`rm -f out; exec ${start} ${words} < hog.py > out`, { limits })
    assert.equal((await attempt('memory 200', { maxMemoryMB: 50 })).limit, 'maxMemoryMB', start)
    assert.equal((await attempt('disk 200', { maxDiskMB: 50 })).limit, 'maxDiskMB', start)
    // What other tests write is charged too, so these limits are wide.
    await succeeds(attempt('disk 1', { maxMemoryMB: 5000, maxDiskMB: 5000 }))
  }
})
