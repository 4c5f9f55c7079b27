// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import fs from 'node:fs'
import http from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import { cli, defer, fails, follow, listen, packageRoot, run, succeeds, until, workspace } from './support/index.mjs'

const cordon = (...words) => run([cli, ...words])
const json = JSON.stringify
const WRITABLE = json({ filesystem: { allowWrite: ['.'] } })
/** Yarn starts this with Node, and the other package managers with the shell. */
const SCRIPT = join(packageRoot, 'bin/cordon')
const GET = 'curl -fsS http://allowed.test/'

test("words after the command are the command's, and one word is shell text", async (t) => {
  workspace(t)
  for (const start of [[cli], [SCRIPT], ['node', SCRIPT], ['node', join(packageRoot, 'dist/cli.js')]]) {
    assert.equal(
      await succeeds(run([...start, 'printf', '%s,', '-d', '--help', '$HOME', 'a b', ''])),
      '-d,--help,$HOME,a b,,',
    )
    assert.equal(await succeeds(run([...start, 'echo a | tr a b'])), 'b')
    assert.deepEqual(await run([...start, '-c', 'cat; exit 7'], { input: 'in' }), {
      exitCode: 7,
      signal: null,
      stdout: 'in',
      stderr: '',
    })
  }
  assert.equal((await cordon('no-such-program', 'x')).exitCode, 127)
})

test('help, version, schema and bad usage', async (t) => {
  workspace(t)
  assert.match(await succeeds(cordon('--help')), /Examples:/)
  assert.equal(await succeeds(cordon('-V')), JSON.parse(fs.readFileSync(join(packageRoot, 'package.json'))).version)
  assert.ok(JSON.parse(await succeeds(cordon('schema'))).properties.filesystem)
  for (const [words, message] of [
    [[], /no command/],
    [['--nope', 'true'], /--nope/],
    [['--preset', 'loose', 'true'], /default or strict/],
    [['--allow-host', 'pip', 'true'], /--allow-host.*pypi.*"pip"/],
    [['--allow-write', '', 'true'], /--allow-write needs a path/],
    [['--expose', '0', 'true'], /--expose/],
    [['--timeout', 'soon', 'true'], /--timeout/],
    [['--control-fd', '99', 'true'], /99/],
  ]) {
    assert.match((await fails(cordon(...words))).stderr, message)
  }
})

test('settings come from the home folder or from -s, never from the workspace unasked', async (t) => {
  const { home } = workspace(t, {
    '.srt-settings.json': WRITABLE,
    'net.json': json({ network: { allowedDomains: ['allowed.test'] } }),
  })
  await fails(cordon('touch', 'file'))
  await fails(cordon(GET))
  await succeeds(cordon('-s', '.srt-settings.json', '-s', 'net.json', `touch file && ${GET}`))
  fs.writeFileSync(join(home, '.srt-settings.json'), WRITABLE)
  await succeeds(cordon('touch', 'file'))
  await fails(cordon('-s', 'net.json', 'touch', 'file'))
})

test('a command cannot leave settings for the next run', async (t) => {
  workspace(t, { 'home.json': json({ filesystem: { allowWrite: ['~'] } }) })
  await succeeds(cordon('-s', 'home.json', 'touch ~/other'))
  await fails(cordon('-s', 'home.json', 'echo {} > ~/.srt-settings.json'))
})

test('presets need no settings file', async (t) => {
  workspace(t, { '../home/notes': 'text' })
  await succeeds(cordon('--preset', 'default', '--', 'touch file ~/file; cat ../home/notes'))
  await succeeds(cordon('--preset', 'strict', '--', 'cat file'))
  for (const command of ['touch other', 'cat ../home/notes']) await fails(cordon('--preset', 'strict', '--', command))
})

test('flags are one more layer, and their paths start where the shell is', async (t) => {
  const { exists } = workspace(t, { 'a/secret': 'x', 'a/plain': 'x', 'b/': '', 's.json': json({ cwd: 'a' }) })
  const flags = [
    '--allow-host',
    'allowed.test',
    '--allow-write',
    'b',
    '--allow-write',
    'new',
    '--deny-read',
    'a/secret',
  ]
  await succeeds(cordon('-s', 's.json', ...flags, `${GET} && cat plain && touch ../b/made ../new`))
  for (const command of ['cat secret', 'touch made', 'curl -fsS http://other.test/'])
    await fails(cordon('-s', 's.json', ...flags, command))
  assert.deepEqual(['b/made', 'new', 'a/made'].map(exists), [true, true, false])
  await succeeds(cordon('check', '--allow-host', 'pypi', 'connect', 'files.pythonhosted.org:443'))
  await fails(cordon('check', '--allow-host', 'npm', 'connect', 'files.pythonhosted.org:443'))
  await succeeds(cordon('--timeout', '60', 'true'))
  assert.match((await fails(cordon('--timeout', '50ms', 'sleep 60'))).stderr, /timeoutMs/)
})

test('--expose serves a port on the host while the command runs', async (t) => {
  workspace(t, { page: 'served' })
  const serve = `require('http').createServer((_, out) => out.end('served')).listen(41871, '127.0.0.1', () => console.log('up'))`
  const child = spawn(cli, ['--expose', '41871', '--expose', '41872:41871', 'node', '-e', serve])
  defer(t, () => child.kill('SIGKILL'))
  await follow(child.stdout)(/up/)
  for (const port of [41871, 41872]) assert.equal(await succeeds(run(`curl -fsS http://127.0.0.1:${port}/`)), 'served')
  for (const ports of ['41872:1', '41872']) {
    const taken = await cordon('--expose', ports, 'echo ran')
    assert.deepEqual([taken.exitCode, taken.stdout, /port 41872.*in use/.test(taken.stderr)], [125, '', true])
  }
})

test('a failed command is told what was refused and what allows it, and srt stays quiet', async (t) => {
  const { outside } = workspace(t, { 's.json': WRITABLE })
  const command = `touch '../outside/a b' ../outside/$'\\e[2J'; mkdir .vscode; ${GET}`
  const { stderr } = await fails(cordon('-s', 's.json', `exec 2>/dev/null; ${command}`))
  assert.match(stderr, /connect allowed\.test:80: .*allow list\n.*--allow-host allowed\.test:80\n/)
  assert.match(stderr, /write .*\.vscode: .*filesystem\.unprotect/)
  assert.ok(stderr.includes(`--allow-write '${outside}/a b'`) && !stderr.includes('\x1b'), stderr)
  assert.equal((await cordon('-s', 's.json', `exec 2>/dev/null; ${command}; true`)).stderr, '')
  assert.equal((await fails(run([SCRIPT, '-s', 's.json', `exec 2>/dev/null; ${command}`]))).stderr, '')
})

test('learn names the folder of a file that gets a new name each time', async (t) => {
  workspace(t, { 'random/': '', 'counted/': '' })
  const learn = async (...words) => JSON.parse(await succeeds(cordon('learn', ...words))).filesystem.allowWrite
  assert.deepEqual(await learn('mktemp -p random; true'), ['./random'])
  const allowWrite = await learn('touch counted/job1; true')
  assert.deepEqual(allowWrite, [{ path: './counted/job1', literal: true }])
  fs.writeFileSync('first.json', json({ filesystem: { allowWrite } }))
  assert.deepEqual(await learn('-s', 'first.json', 'touch counted/job2; true'), ['./counted'])
})

test('a settings file is read as Windows saves it', async (t) => {
  const text = '\ufeff{\r\n  // Mine\r\n  "network": { "allowedDomains": ["Allowed.TEST",], },\r\n}\r\n'
  workspace(t, { 'wide.json': Buffer.from(text, 'utf16le'), 'narrow.json': text })
  for (const file of ['wide.json', 'narrow.json'])
    assert.equal(await succeeds(cordon('-s', file, GET)), 'hello from allowed.test')
})

test('bad settings run nothing, and the message says where', async (t) => {
  const cases = {
    'empty.json': ['', /empty/],
    'broken.json': ['{\n"network": {\n]', /line 3/],
    'misspelt.json': [json({ filesystem: { denyReads: ['x'] } }), /denyReads.*denyRead/],
    'misplaced.json': [json({ deniedDomains: ['a.test'] }), /deniedDomains.*network/],
    'list.json': ['[]', /object/],
  }
  workspace(t, {
    ...Object.fromEntries(Object.entries(cases).map(([name, [text]]) => [name, text])),
    'odd.json': json({ network: { allowedDomain: [] } }),
  })
  for (const [file, [, message]] of Object.entries({ ...cases, 'missing.json': ['', /No such file/] })) {
    const { exitCode, stdout, stderr } = await cordon('-s', file, 'echo ran')
    assert.deepEqual([exitCode, stdout, stderr.includes(file)], [1, '', true], file)
    assert.match(stderr, message)
  }
  const { stdout, stderr } = await cordon('-s', 'odd.json', 'echo ran')
  assert.equal(stdout, 'ran\n')
  assert.match(stderr, /allowedDomains/)
})

test('--control-fd changes the hosts of a running command, and drops a bad line', async (t) => {
  workspace(t)
  const child = spawn(
    cli,
    ['--control-fd', '3', `while read n; do curl -s -o /dev/null -w "$n:%{http_code} " http://allowed.test/; done`],
    { stdio: Array(4).fill('pipe') },
  )
  defer(t, () => child.kill('SIGKILL'))
  const [hear, hearError] = [follow(child.stdout), follow(child.stderr)]
  let count = 0
  const status = async () => child.stdin.write(`${++count}\n`) && (await hear(new RegExp(`\\b${count}:(\\d+) `)))[1]
  assert.equal(await status(), '403')
  child.stdio[3].write(`{ broken\n${json({ network: { allowedDomains: ['allowed.test'] } })}\n`)
  await hearError(/dropped/)
  await until(async () => (await status()) === '200')
  child.stdio[3].write(`${json({ network: {} })}\n`)
  await until(async () => (await status()) === '403')
})

test('check gives the verdict and the rule', async (t) => {
  workspace(t, {
    's.json': json({
      filesystem: { allowWrite: ['.'], denyRead: ['*.key'] },
      network: { allowedDomains: ['*.allowed.test'] },
    }),
  })
  for (const [question, isAllowed, rule] of [
    ['write notes', true, /allowWrite/],
    ['write .bashrc', false, /protected name/],
    ['read a.key', false, /denyRead "\*\.key"/],
    ['connect a.allowed.test:443', true, /\*\.allowed\.test/],
    ['connect other.test:443', false, /allow list/],
  ]) {
    const { exitCode, stdout } = await cordon('check', '-s', 's.json', ...question.split(' '))
    assert.equal(exitCode === 0, isAllowed, question)
    assert.match(stdout, rule)
  }
  assert.equal(JSON.parse((await cordon('check', '--json', 'write', 'notes')).stdout).allowed, false)
})

test('learn prints settings under which the command works, and no more', async (t) => {
  const { exists } = workspace(t, { 'cache/stale': '' })
  const command = `${GET}; echo > result; rm cache/stale`
  const { stdout } = await cordon('learn', command)
  assert.deepEqual([JSON.parse(stdout).network.allowedDomains, exists('result')], [['allowed.test:80'], false])
  fs.writeFileSync('learnt.json', stdout)
  assert.equal(await succeeds(cordon('-s', 'learnt.json', command)), 'hello from allowed.test')
  await fails(cordon('-s', 'learnt.json', 'echo > other'))
})

test("the host's proxy variables name a parent, and httpProxyPort hands the filtering over", async (t) => {
  const port = await listen(
    t,
    http.createServer((request, response) => response.end(`asked for ${request.url}`)),
  )
  workspace(t, {
    'list.json': json({ network: { allowedDomains: ['allowed.test'] } }),
    'own.json': json({ network: { allowedDomains: [], httpProxyPort: port } }),
  })
  const env = { ...process.env, http_proxy: `http://127.0.0.1:${port}` }
  assert.equal(await succeeds(run([cli, '-s', 'list.json', GET], { env })), 'asked for http://allowed.test/')
  await fails(run([cli, '-s', 'list.json', 'curl -fsS http://other.test/'], { env }))
  assert.equal(await succeeds(cordon('-s', 'own.json', GET)), 'asked for http://allowed.test/')
})

test("git over SSH reaches an allowed host with the caller's own ssh command", async (t) => {
  workspace(t, { 's.json': json({ network: { allowedDomains: ['allowed.test'] } }) })
  const env = { ...process.env, GIT_SSH_COMMAND: 'ssh -v -F /dev/null -o BatchMode=yes' }
  // The origin speaks HTTP, so ssh gets as far as hearing it complain.
  const reach = async (host) =>
    (await run([cli, '-s', 's.json', `git ls-remote ssh://git@${host}:80/x 2>&1 | grep -c 'HTTP/1.1 400'`], { env }))
      .stdout
  assert.deepEqual([await reach('allowed.test'), await reach('other.test')], ['1\n', '0\n'])
})
