// Passes: namespaces, landlock, root, landlock-root
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { test } from 'node:test'
import { attempt, CREATE, calling, HERE, longs, O, resultOf, resultsOf } from './support/calls.mjs'
import {
  cli,
  defer,
  fails,
  follow,
  isLandlock,
  packageRoot,
  quote,
  run,
  sandbox,
  sleeper,
  succeeds,
  until,
  workspace,
} from './support/index.mjs'

const CLONE_NEWUSER = 0x10000000
const TIOCSTI = 0x5412
const PR_SET_NO_NEW_PRIVS = 38
const LANDLOCK_MAKE_FILE = 1 << 8

function start(t, program, words, options) {
  const child = spawn(program, words, options)
  defer(t, () => child.kill('SIGKILL'))
  return child
}

/** Runs a wrapped command on a new terminal. */
function onTerminal(t, command) {
  const terminal = start(t, 'script', ['-qec', `stty rows 30 cols 100; exec ${command}`, '/dev/null'])
  return { type: (keys) => terminal.stdin.write(keys), see: follow(terminal.stdout), ended: once(terminal, 'exit') }
}

test('a command has no capability and can gain none', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const status = await succeeds(box.exec('cat /proc/self/status'))
  for (const line of [/^CapEff:\s+0+$/m, /^CapPrm:\s+0+$/m, /^NoNewPrivs:\s+1$/m]) assert.match(status, line)
  assert.equal(await attempt(box, ['unshare', CLONE_NEWUSER]), 'EPERM')
  assert.equal(await attempt(box, ['io_uring_setup', 1, Buffer.alloc(120)]), 'ENOSYS')
  assert.equal(await succeeds(box.exec('id -u')), String(process.getuid()))
})

test('a host process cannot be signalled, and its variables cannot be read', async (t) => {
  workspace(t)
  const other = start(t, 'sleep', ['600'], { env: { ...process.env, TOKEN: 'hunter2' } })
  const box = await sandbox(t)
  await fails(box.exec(`kill ${other.pid}`))
  assert.equal((await box.exec(`cat /proc/${other.pid}/environ`)).stdout, '')
  assert.equal(await succeeds(box.exec('sleep 600 & kill $!; wait $!; echo $?')), '143')
  // Without a process namespace the host's processes stay in sight, and the report says so.
  assert.equal((await box.exec(`test -e /proc/${other.pid}`)).exitCode === 0, isLandlock)
  assert.deepEqual([box.enforcement.guarantees.processIsolation, other.signalCode], [!isLandlock, null])
})

test('a signal reaches the command, which chooses its status', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  for (const signal of ['TERM', 'INT', 'HUP', 'USR1']) {
    const child = box.spawn('sh', ['-c', `trap 'exit 42' ${signal}; echo ready; sleep 600 & wait`])
    await once(child.stdout, 'data')
    child.kill(`SIG${signal}`)
    assert.equal((await child.exited).exitCode, 42, signal)
  }
  const { exitCode, signal } = await box.exec('kill -TERM $$')
  assert.deepEqual([exitCode, signal], [null, 'SIGTERM'])
})

test('the whole tree ends with the command', async (t) => {
  workspace(t)
  const [box, { command, count }] = [await sandbox(t), sleeper()]
  const child = box.spawn('sh', ['-c', `${command} & (setsid ${command} &); (trap '' TERM HUP; ${command} &); read go`])
  await until(() => count() === 3)
  child.stdin.end('\n')
  await child.exited
  assert.equal(count(), 0)
})

test('the whole tree ends when the shell around a wrapped string is killed', async (t) => {
  workspace(t)
  const [box, { command, count }] = [await sandbox(t), sleeper()]
  for (const before of ['', 'exec ']) {
    const shell = start(t, 'sh', ['-c', `${before}${box.wrap(`setsid ${command} & ${command}`)}; true`])
    await until(() => count() === 2)
    shell.kill('SIGKILL')
    await until(() => count() === 0)
  }
})

test('a killed host leaves no process, and the next start removes its folder', async (t) => {
  const { root } = workspace(t)
  const { command, count } = sleeper()
  const script = (text) => [
    '-e',
    `require(${JSON.stringify(packageRoot)}).createSandbox({}).then((box) => box.spawn('sh', ['-c', process.argv[1]], { stdio: 'inherit' }))`,
    text,
  ]
  const options = { env: { ...process.env, TMPDIR: root } }
  const host = start(t, 'node', script(`echo $TMPDIR; setsid ${command} & ${command}`), options)
  const [, folder] = await follow(host.stdout)(/(.+)\n/)
  await until(() => count() === 2)
  assert.ok(fs.existsSync(folder))
  host.kill('SIGKILL')
  await until(() => count() === 0)
  await succeeds(run(['node', ...script('true')], options))
  await until(() => !fs.existsSync(folder))
})

test('a terminal has its size, /dev/tty and Ctrl-C, and takes no faked input', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const fake = calling([['ioctl', 0, TIOCSTI, 'x']])
    .map(quote)
    .join(' ')
  const { type, see, ended } = onTerminal(
    t,
    box.wrap(
      `trap 'exit 9' INT; stty size; ${fake}; read line < /dev/tty; echo "got $line" > /dev/tty; sleep 600 & wait`,
    ),
  )
  await see(/30 100\r\n-1\r\n/)
  type('word\n')
  await see(/got word/)
  type('\x03')
  assert.equal((await ended)[0], 9)
})

test('an interactive shell has job control', async (t) => {
  workspace(t)
  const [box, { command, count }] = [await sandbox(t), sleeper()]
  const { type, see, ended } = onTerminal(t, box.wrap('bash --norc -i'))
  type(`${command}\n`)
  await until(count)
  type('\x1a')
  await see(/Stopped/)
  type('kill -9 %1; wait; exit 5\nexit 5\n')
  assert.equal((await ended)[0], 5)
})

test('a command may open a terminal of its own', async (t) => {
  workspace(t)
  assert.match(await succeeds((await sandbox(t)).exec(`script -qec 'tty > /dev/tty' /dev/null`)), /^\/dev\/pts\/\d+$/)
})

test("a command's own Landlock layer holds, or is turned down", async (t) => {
  const { exists } = workspace(t, { file: 'text' })
  const calls = [
    ['prctl', PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0],
    ['landlock_create_ruleset', longs(LANDLOCK_MAKE_FILE), 8, 0],
    ['landlock_restrict_self', resultOf(1), 0],
    ['openat', HERE, 'new', CREATE, 0o644],
    ['openat', HERE, 'file', O.WRONLY],
    ['symlinkat', 'file', HERE, '.bashrc'],
  ]
  for (const denyWrite of [[], ['*.pem']]) {
    const box = await sandbox(t, { filesystem: { allowWrite: ['.'], denyWrite } })
    const [, , restricted, created, written, planted] = await resultsOf(box.exec(calling(calls)))
    // The broker would have to stand aside, and these rules rest on it.
    const isTurnedDown = isLandlock || denyWrite.length > 0
    assert.deepEqual([restricted, created === 'EACCES'], isTurnedDown ? ['ENOTSUP', false] : [0, true])
    assert.deepEqual([typeof written, typeof planted, exists('.bashrc')], ['number', 'string', false])
  }
})

test('a process that creates files keeps its processors, whoever chose them', async (t) => {
  workspace(t)
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] } })
  const all = fs.readFileSync('/proc/self/status', 'utf8').match(/^Cpus_allowed_list:\s+(.+)$/m)[1]
  const first = all.match(/\d+/)[0]
  const create = 'for name in $(seq 500); do : > $name; done'
  const show = "sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status"
  assert.equal(await succeeds(box.exec(`${create}; ${show}`)), all)
  assert.equal(await succeeds(box.exec(['taskset', '-c', first, 'sh', '-c', `${create}; ${show}`])), first)
  for (let round = 0; round < 10; round++) {
    const busy = `(until test -e chosen; do : > busy; done; ${show}) &`
    const choose = `until test -e busy; do :; done; taskset -pc ${first} $! >&2; : > chosen; wait; rm busy chosen`
    assert.equal(await succeeds(box.exec(`${busy} ${choose}`)), first)
  }
})

test('processes that take turns to create files each have their own umask', async (t) => {
  const { path } = workspace(t)
  const modes = { '022': 0o644, '027': 0o640, '077': 0o600 }
  const create = (umask) => `(umask ${umask}; for name in $(seq 200); do : > $name.${umask}; done) &`
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] } })
  await succeeds(box.exec(`${Object.keys(modes).map(create).join(' ')} wait`))
  for (const [umask, mode] of Object.entries(modes)) {
    const found = Array.from({ length: 200 }, (_, index) => fs.statSync(path(`${index + 1}.${umask}`)).mode & 0o777)
    assert.deepEqual([...new Set(found)], [mode])
  }
})

test('Node IPC and extra descriptors pass through', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const script = 'fs.writeSync(4, "extra"); process.once("message", (it) => process.send(it + 1))'
  const child = box.spawn('node', ['-e', script], { stdio: ['ignore', 'ignore', 'inherit', 'ipc', 'pipe'] })
  child.send(41)
  const [[answer]] = await Promise.all([once(child, 'message'), follow(child.stdio[4])(/extra/)])
  assert.equal(answer, 42)
})

test('a command dies of a closed pipe, as it would outside', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const { stdout, stderr } = await run(`${box.wrap('yes')} | head -1`)
  assert.deepEqual([stdout, stderr], ['y\n', ''])
})

test('a script with no #! line takes as many arguments as it would outside', async (t) => {
  const { path } = workspace(t, { plain: 'echo $#\n' })
  fs.chmodSync(path('plain'), 0o755)
  const box = await sandbox(t)
  assert.equal(await succeeds(box.exec(['./plain', ...Array(40_000).fill('x')])), '40000')
})

test('a program that cannot be run is an error, however long its name and whatever holds its output', async (t) => {
  workspace(t)
  const box = await sandbox(t, { limits: { maxOutputBytes: 1000 } })
  await assert.rejects(box.exec([`/${'x'.repeat(70_000)}`]), { code: 'EACCES', message: /^cannot run "\/x{1023}"/ })
  await assert.rejects(box.exec(['/no/such/program']), { code: 'ENOENT', message: /^cannot run "\/no\/such\/program"/ })
  await succeeds(box.exec(['true']))
})

test('the command line works with its standard streams closed', async (t) => {
  const { read } = workspace(t, { 'settings.json': JSON.stringify({ filesystem: { allowWrite: ['.'] } }) })
  await succeeds(run(`${cli} -s settings.json -c 'readlink /proc/$$/fd/0 > input' <&- >&- 2>&-`))
  assert.equal(read('input'), '/dev/null\n')
})
