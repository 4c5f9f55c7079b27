// A call that waits in the broker holds up no other, and a signal interrupts it.
// Passes: namespaces, landlock, root
import assert from 'node:assert/strict'
import { rmSync, writeFileSync } from 'node:fs'
import { test } from 'node:test'
import { cli, isRoot, run, sandbox, succeeds, workspace } from './support/index.mjs'

const python = (code) => ['python3', '-c', code]
const writable = { filesystem: { allowWrite: ['.'] } }
const withPattern = { filesystem: { allowWrite: ['.'], denyWrite: ['**/*.pem'] } }

/** Prints `interrupted` if an alarm ends the wait for a FIFO's reader, and `opened` once there is one. */
const INTERRUPTED_WRITER = `import os, signal
def stop(*_): raise TimeoutError
signal.signal(signal.SIGALRM, stop)
os.mkfifo('fifo')
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    os.open('fifo', os.O_WRONLY)
except TimeoutError: print('interrupted')
os.open('fifo', os.O_RDONLY | os.O_NONBLOCK)
os.open('fifo', os.O_WRONLY)
print('opened')`

for (const [title, policy] of Object.entries({ 'plain rules': writable, 'a pattern': withPattern })) {
  test(`an open that waits for a lease holds up no other call, under ${title}`, async (t) => {
    const { read } = workspace(t, { leased: '' })
    const holder = `import fcntl, os, signal, subprocess
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
held = os.open('leased', os.O_RDONLY)
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK)
writer = subprocess.Popen('echo late > leased', shell=True)
signal.sigwait([signal.SIGIO])
os.mkdir('one'); os.rename('one', 'two'); open('two/file', 'w').close()
print(writer.poll())
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_UNLCK)
print(writer.wait())`
    assert.equal(await succeeds((await sandbox(t, policy)).exec(python(holder))), 'None\n0')
    assert.equal(read('leased'), 'late\n')
  })
}

test('hundreds of writers can wait for one FIFO, and the threads that served them end', async (t) => {
  workspace(t)
  const code = `import os, threading, time
os.mkfifo('fifo')
def write():
    with open('fifo', 'w') as fifo: fifo.write('x')
writers = [threading.Thread(target=write) for _ in range(300)]
for writer in writers: writer.start()
# The parent is init, whose threads are the broker.
count = lambda: os.stat(f'/proc/{os.getppid()}/task').st_nlink
while count() < 300: time.sleep(0.01)
open('other', 'w').close()
fifo = os.open('fifo', os.O_RDWR)
for writer in writers: writer.join()
print(len(os.read(fifo, 1000)))
while count() > 20: open('other', 'w').close()`
  assert.equal(await succeeds((await sandbox(t, writable)).exec(python(code))), '300')
})

test('a signal interrupts a call that waits', async (t) => {
  workspace(t)
  assert.equal(await succeeds((await sandbox(t, writable)).exec(python(INTERRUPTED_WRITER))), 'interrupted\nopened')
})

test('a writer that is killed while it waits does not open the FIFO later', async (t) => {
  workspace(t)
  const script = `mkfifo fifo; (echo lost > fifo) & sleep 0.2; kill -9 $!; wait; sleep 0.5
    (sleep 0.2; echo kept > fifo) & cat fifo`
  assert.equal(await succeeds((await sandbox(t, writable)).exec(script)), 'kept')
})

// Only root can join groups.
if (isRoot) {
  test('a signal interrupts it for a user in hundreds of groups too', async (t) => {
    workspace(t, { 'settings.json': JSON.stringify(writable) })
    const groups = Array.from({ length: 900 }, (_, n) => 100_000 + n).join()
    const command = ['setpriv', '--groups', groups, cli, '-s', 'settings.json', ...python(INTERRUPTED_WRITER)]
    assert.equal(await succeeds(run(command)), 'interrupted\nopened')
  })
}

test('a program can be run as soon as it is written, while other calls overlap', async (t) => {
  workspace(t)
  const script = `job() { for n in $(seq 60); do cat /bin/true > $1$n && chmod +x $1$n && ./$1$n || echo failed; done; }
    job a & job b & job c & wait; echo done`
  assert.equal(await succeeds((await sandbox(t, writable)).exec(script)), 'done')
})

test('callers that overlap each keep their own umask', async (t) => {
  workspace(t)
  const script = `job() { umask $1; mkdir $1; cd $1; touch $(seq 1500); stat -c %a * | sort -u; }
    { job 077 & job 022 & job 000 & wait; } | sort`
  assert.equal(await succeeds((await sandbox(t, writable)).exec(script)), '600\n644\n666')
})

/** Defines `fill`, which blocks so many threads on a FIFO. Each holds descriptors of the broker's while it waits. */
const FILLER = `import os, threading, time
def wait():
    while True:
        try: os.open('fifo', os.O_WRONLY)
        except OSError: time.sleep(0.01)
def fill(threads):
    threading.stack_size(1 << 16)
    os.mkfifo('fifo')
    for _ in range(threads): threading.Thread(target=wait, daemon=True).start()
    time.sleep(1)
`

/** Runs `code` with `fill` defined, where no process may have more than 100 descriptors. */
function withFewDescriptors(policy, code) {
  rmSync('fifo', { force: true })
  writeFileSync('policy.json', JSON.stringify({ ...writable, ...policy }))
  return run(['prlimit', '--nofile=100', cli, '-s', 'policy.json', ...python(FILLER + code)])
}

test('a command that takes the descriptors with which it is measured is ended', async (t) => {
  workspace(t)
  const attempt = (threads) =>
    withFewDescriptors({ limits: { maxMemoryMB: 500 } }, `fill(${threads}); time.sleep(1); print('went on')`)
  assert.equal(await succeeds(attempt(5)), 'went on')
  const { exitCode, stdout, stderr } = await attempt(100)
  assert.deepEqual([exitCode, stdout], [125, ''])
  assert.match(stderr, /ran out of descriptors/)
})

test('an orphan that has taken those descriptors still ends with its command', async (t) => {
  workspace(t)
  const orphan = `reader, writer = os.pipe()
if os.fork(): os.read(reader, 1); os._exit(0)
fill(100); print('filled', flush=True); os.write(writer, b'x'); time.sleep(10); print('went on')`
  assert.equal((await withFewDescriptors({}, orphan)).stdout, 'filled\n')
})

test('a denied program does not start while the broker has no descriptors', async (t) => {
  workspace(t)
  const attempt = (threads, program) => {
    const start = `try: os.execv('/bin/${program}', ['${program}', 'ran'])\nexcept OSError: print('refused', flush=True); os._exit(0)`
    return succeeds(withFewDescriptors({ programs: { deny: ['echo'] } }, `fill(${threads})\n${start}`))
  }
  assert.equal(await attempt(5, 'basename'), 'ran')
  assert.equal(await attempt(100, 'echo'), 'refused')
})
