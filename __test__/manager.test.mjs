// SandboxManager, as programs written for srt use it.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { test } from 'node:test'
import { Worker } from 'node:worker_threads'
import cordon from '../index.js'
import { defer, fails, packageRoot, quote, run, succeeds, workspace } from './support/index.mjs'

const { SandboxManager: manager } = cordon
const configWith = ({ network, filesystem, ...rest } = {}) => ({
  network: { allowedDomains: ['allowed.test'], deniedDomains: [], ...network },
  filesystem: { denyRead: [], allowWrite: ['.'], denyWrite: [], ...filesystem },
  ...rest,
})
const get = (host) => `curl -fsS http://${host}/`
const inside = async (command, custom, options) =>
  run(await manager.wrapWithSandbox(command, undefined, custom, undefined, options))

async function initialize(t, config = configWith(), ...more) {
  defer(t, () => manager.reset())
  await manager.initialize(config, ...more)
}

test('a wrapped string works again and again, in any shell, from any folder, with no variables', async (t) => {
  const { work, outside, read } = workspace(t)
  await initialize(t)
  const wrapped = await manager.wrapWithSandbox(`echo once >> ${work}/log; pwd; ! touch ${outside}/new`)
  for (const shell of ['/bin/sh', '/bin/bash'])
    assert.equal(await succeeds(run([shell, '-c', wrapped], { cwd: outside, env: {} })), outside)
  assert.equal(read('log'), 'once\nonce\n')
})

test('a long command full of quotes arrives as it was', async (t) => {
  workspace(t)
  await initialize(t)
  const text = `it's "so" $HOME \`id\` \\ !\n`.repeat(2000)
  assert.equal((await inside(`printf %s ${quote(text)}`)).stdout, text)
  assert.equal(await succeeds(run(await manager.wrapWithSandbox('echo ${BASH_VERSION:+bash}', 'bash'))), 'bash')
  const { argv, env } = await manager.wrapWithSandboxArgv('echo words')
  assert.equal(await succeeds(run(argv, { env })), 'words')
})

test('a changed ticket runs nothing', async (t) => {
  const { exists } = workspace(t)
  await initialize(t)
  const { argv } = await manager.wrapWithSandboxArgv('touch ran')
  const at = argv[2].length - 8
  const changed = `${argv[2].slice(0, at)}${argv[2][at] === 'A' ? 'B' : 'A'}${argv[2].slice(at + 1)}`
  assert.deepEqual([(await run(argv.with(2, changed))).exitCode, exists('ran')], [125, false])
  await succeeds(run(argv))
})

test("a command cannot use another's wider ticket", async (t) => {
  const { exists } = workspace(t)
  await initialize(t)
  const wider = await manager.wrapWithSandbox('touch ../outside/new', undefined, {
    filesystem: { allowWrite: ['../outside'] },
  })
  assert.deepEqual([(await inside(wider)).exitCode, exists('../outside/new')], [125, false])
  await succeeds(run(wider))
})

test('the proxy serves while JavaScript is blocked', async (t) => {
  workspace(t)
  await initialize(t)
  const { stdout } = spawnSync(await manager.wrapWithSandbox(get('allowed.test')), { shell: true, encoding: 'utf8' })
  assert.equal(stdout, 'hello from allowed.test\n')
})

test('a second initialize keeps the first policy, and updateConfig replaces it', async (t) => {
  workspace(t)
  const [first, second] = [configWith(), configWith({ network: { allowedDomains: ['other.test'] } })]
  await initialize(t, first)
  await manager.initialize(second)
  assert.equal(manager.getConfig(), first)
  await fails(inside(get('other.test')))
  manager.updateConfig(second)
  await succeeds(inside(get('other.test')))
  await fails(inside(get('allowed.test')))
})

test('after reset a wrapped string still runs, with no network', async (t) => {
  const { exists } = workspace(t)
  await initialize(t)
  const wrapped = await manager.wrapWithSandbox(`touch made ../outside/made; ${get('allowed.test')}`)
  await manager.reset()
  await fails(run(wrapped))
  assert.deepEqual([exists('made'), exists('../outside/made')], [true, false])
})

test("only a network object with no allowedDomains means the host's network", async (t) => {
  workspace(t)
  for (const [network, isOpen] of [
    [{}, true],
    [undefined, false],
    [{ allowedDomains: [] }, false],
  ]) {
    await initialize(t, { network })
    assert.equal((await inside(get('other.test'))).exitCode === 0, isOpen, JSON.stringify(network))
    await manager.reset()
  }
})

test('it accepts what merely looks wrong, and rejects a wrong type by its path', async (t) => {
  workspace(t)
  await assert.rejects(manager.initialize(configWith({ filesystem: { denyRead: 7 } })), /filesystem\.denyRead/)
  await initialize(t, { network: { allowedDomains: ['*'] }, somethingNew: true })
  await succeeds(inside(get('other.test')))
})

test('a value that srt runs with is read no less strictly, and does not throw', async (t) => {
  workspace(t, { token: 'file', plain: 'plain', 'a/b/c/d/e/.bashrc': '' })
  const credentials = { files: [{ path: 'token' }] }
  const loose = { credentials, mandatoryDenySearchDepth: Number.POSITIVE_INFINITY }
  await initialize(t, configWith({ ...loose, network: { strictAllowlist: 1 } }), async () => true)
  await succeeds(inside(`cat plain && touch a/b/c/d/e/new && ${get('allowed.test')}`))
  for (const command of ['cat token', 'touch a/b/c/d/e/.bashrc', get('other.test')]) await fails(inside(command))
  manager.updateConfig(configWith({ network: { strictAllowlist: 0 } }))
  await succeeds(inside(get('other.test')))
})

test('the ask callback and lists for one command widen the list, unless it is strict', async (t) => {
  workspace(t)
  const ask = async ({ host }) => host === 'api.test'
  await initialize(t, configWith(), ask)
  const commandId = 'a-command-id-that-nobody-could-guess'
  manager.registerCommandNetworkLists(commandId, { allowedDomains: ['other.test'] })
  await succeeds(inside(`${get('api.test')} && ${get('other.test')}`, undefined, { commandId }))
  await fails(inside(get('other.test')))
  manager.updateConfig(configWith({ network: { strictAllowlist: true } }))
  await fails(inside(get('api.test')))
})

test('violations are in the store when the command has ended, apart from ignored ones', async (t) => {
  const { outside } = workspace(t)
  const network = { deniedDomains: ['denied.test'], deniedDomainReasons: { 'denied.test': 'use the mirror' } }
  await initialize(t, configWith({ network, ignoreViolations: { '*': [`${outside}/ignored`] } }), undefined, true)
  const command = `touch ../outside/new ../outside/ignored; ${get('denied.test')}`
  spawnSync(await manager.wrapWithSandbox(command), { shell: true })
  const annotated = manager.annotateStderrWithSandboxFailures(command, 'said')
  assert.match(
    annotated,
    /^said\n<sandbox_violations>\n.*outside\/new.*\n.*denied\.test.*use the mirror.*\n<\/sandbox_violations>$/,
  )
  assert.equal(manager.annotateStderrWithSandboxFailures('another command', 'said'), 'said')
})

test("the host's proxy port needs its token", async (t) => {
  workspace(t)
  await initialize(t)
  const [port, token] = [manager.getProxyPort(), manager.getProxyAuthToken()]
  for (const scheme of ['http', 'socks5h']) {
    const through = (login, host) => run(`${get(host)} -x ${scheme}://${login}127.0.0.1:${port}`)
    await succeeds(through(`srt:${token}@`, 'allowed.test'))
    for (const login of ['', 'srt:wrong@']) await fails(through(login, 'allowed.test'))
    await fails(through(`srt:${token}@`, 'other.test'))
  }
})

test('credentials in mode deny are out of sight', async (t) => {
  workspace(t, { token: 'file', plain: 'plain' })
  const credentials = { files: [{ path: 'token', mode: 'deny' }], envVars: [{ name: 'TOKEN', mode: 'deny' }] }
  await initialize(t, configWith({ credentials, filesystem: { allowRead: ['token'] } }))
  const wrapped = await manager.wrapWithSandbox('echo $TOKEN $OTHER $(cat token plain)')
  assert.equal(
    await succeeds(run(wrapped, { env: { ...process.env, TOKEN: 'variable', OTHER: 'other' } })),
    'other plain',
  )
})

test('a worker thread has a manager of its own, and a host exits by itself', async (t) => {
  workspace(t)
  await initialize(t)
  const script = `const { SandboxManager: manager } = require(${JSON.stringify(packageRoot)})
    manager.initialize({ network: { allowedDomains: ['other.test'] } })
      .then(() => manager.wrapWithSandbox('${get('other.test')}'))
      .then((wrapped) => require('node:child_process').execSync(wrapped))`
  assert.deepEqual(await once(new Worker(script, { eval: true }), 'exit'), [0])
  await fails(inside(get('other.test')))
  await succeeds(inside(get('allowed.test')))
  await succeeds(run(['node', '-e', script]))
})

test("one command's deny narrows the host's network", async (t) => {
  workspace(t)
  await initialize(t, { network: {} })
  const custom = { network: { deniedDomains: ['other.test'] } }
  await succeeds(inside(get('allowed.test'), custom))
  await fails(inside(get('other.test'), custom))
  await succeeds(inside(get('other.test')))
})
