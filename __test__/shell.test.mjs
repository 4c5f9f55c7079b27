// The lasting shell.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { sandbox, until, workspace } from './support/index.mjs'

async function open(t, options) {
  const folders = workspace(t, { 'sub/': '' })
  const shell = await (await sandbox(t, { filesystem: { allowWrite: ['.'] } })).shell(options)
  return { ...folders, shell, say: async (command) => (await shell.run(command)).output }
}

test('it keeps its directory, variables, functions, status and jobs', async (t) => {
  const { say, work } = await open(t)
  assert.equal(await say('cd sub; declare KEPT=yes; greet() { echo "hello $1"; }; sleep 600 & (exit 7)'), '')
  assert.equal(await say('echo $? $KEPT $PWD; greet you; jobs -p | wc -l'), `7 yes ${work}/sub\nhello you\n1\n`)
})

test('output is what was printed, whatever it looks like', async (t) => {
  const { say } = await open(t)
  assert.equal(await say('printf "no end"'), 'no end')
  assert.equal(await say("cat <<'END'\n$HOME 'é' \\n !!\nEND\necho two >&2"), "$HOME 'é' \\n !!\ntwo\n")
  assert.equal(
    await say('PS1="(venv) "; for id in $(seq 20); do echo "$id 0"; done | tail -1; echo more'),
    '20 0\nmore\n',
  )
  assert.equal((await say('seq 100000')).length, 588_895)
})

test('no syntax error ends it', async (t) => {
  const { shell, say } = await open(t)
  for (const broken of ['echo "open', "echo 'open", 'echo $(', 'if then', ')', 'echo ${MISSING?}']) {
    assert.notEqual((await shell.run(broken)).exitCode, 0, broken)
    assert.equal(await say('echo "still $(echo here)"'), 'still here\n', broken)
  }
})

test('set -e lasts for its run', async (t) => {
  const { shell, say, exists } = await open(t)
  assert.equal(await say('set -euo pipefail; echo one'), 'one\n')
  assert.equal(await say('false; echo two'), 'two\n')
  assert.equal((await shell.run('set -e; (exit 4); touch after')).exitCode, 4)
  assert.equal(exists('after'), false)
})

test('a timeout ends the whole line and keeps the shell', async (t) => {
  const { shell, say, exists } = await open(t)
  await say('KEPT=yes')
  for (const stuck of [
    'sleep 600',
    'cat',
    'read line',
    'x=$(sleep 600)',
    'while :; do :; done',
    'trap "" INT; while :; do :; done',
  ]) {
    const { timedOut, exitCode } = await shell.run(`${stuck}; touch after`, { timeoutMs: 300 })
    assert.deepEqual(
      [timedOut, exitCode, await say('echo $KEPT'), exists('after')],
      [true, null, 'yes\n', false],
      stuck,
    )
  }
})

test('an abort rejects, and calls that overlap take turns', async (t) => {
  const { shell, say } = await open(t)
  const aborted = shell.run('sleep 600', { signal: AbortSignal.timeout(300) })
  const later = Promise.all([say('sleep 0.1; echo one'), say('echo two')])
  await assert.rejects(aborted, { name: 'TimeoutError' })
  assert.deepEqual(await later, ['one\n', 'two\n'])
})

test('each run has its own violations and its own output limit', async (t) => {
  const { shell, outside } = await open(t, { limits: { maxOutputBytes: 1000 } })
  for (const [command, targets] of [
    ['echo > ../outside/f', [`${outside}/f`]],
    ['echo > f', []],
    ['echo > ../outside/f', [`${outside}/f`]],
  ]) {
    assert.deepEqual(
      (await shell.run(command)).violations.map(({ target }) => target),
      targets,
    )
  }
  const flood = await shell.run('while :; do printf xxxxxxxxxx; done')
  assert.deepEqual([flood.output.length, flood.truncated], [1000, true])
  assert.equal((await shell.run('echo fine')).output, 'fine\n')
})

test('keys reach a running program, or else the shell', async (t) => {
  const { shell, say } = await open(t)
  const reading = say('read name; echo "got $name"')
  shell.write('typed\n')
  assert.equal(await reading, 'got typed\n')
  shell.resize(99, 30)
  assert.equal(await say('stty size'), '30 99\n')

  let screen = ''
  shell.onData((text) => (screen += text))
  shell.write('python3 -q\n')
  await until(() => screen.includes('>>> '))
  shell.write('6 * 7\n')
  await until(() => screen.includes('42'))
  shell.write('exit()\n')
  assert.match(await say('echo back'), /back\n$/)
})

test('exit ends it with its status', async (t) => {
  const { shell } = await open(t)
  assert.equal((await shell.run('exit 3')).exitCode, 3)
  await assert.rejects(shell.run('true'), { code: 'ERR_CLOSED' })
  await shell.close()
})
