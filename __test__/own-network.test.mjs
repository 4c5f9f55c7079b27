// Under SandboxManager, commands take turns in one spare network namespace, and each finds it empty.
// Passes: namespaces, root
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { before, test } from 'node:test'
import cordon from '../index.js'
import { follow, packageRoot, quote, run, succeeds, until } from './support/index.mjs'

const { SandboxManager: manager } = cordon
const NAMESPACE = 'readlink /proc/self/ns/net'
const inside = async (command) => succeeds(run(await manager.wrapWithSandbox(command)))

let spare
before(async () => {
  await manager.initialize({ network: { allowedDomains: ['allowed.test'] } })
  spare = await inside(NAMESPACE)
})

/** Tries until it gets the spare one, since the host closes a command's listeners a moment after its end. */
const startInSpare = (command) =>
  until(async () => {
    const wrapped = await manager.wrapWithSandbox(
      `[ "$(${NAMESPACE})" = '${spare}' ] && echo in && ${command}; echo out`,
    )
    const child = spawn(wrapped, { shell: true, stdio: ['pipe', 'pipe', 'inherit', 'ipc'] })
    const [exited, message, heard] = [once(child, 'exit'), once(child, 'message'), follow(child.stdout)]
    const [first] = await heard(/^\w+/)
    return first === 'in' ? { child, exited, message, heard } : void (await exited)
  })

test('it is not shared with a command that still runs', async () => {
  const { child, exited } = await startInSpare('read done')
  assert.notEqual(await inside(NAMESPACE), spare)
  child.stdin.end('\n')
  await exited
})

test('nor used while a socket that a command passed out is open', async () => {
  const passOut = 'const server = net.createServer().listen(8123, () => process.send(0, server, process.exit))'
  const { exited, message } = await startInSpare(`node -e ${quote(passOut)}`)
  const [[, server]] = await Promise.all([message, exited])
  for (let turn = 0; turn < 3; turn++) assert.notEqual(await inside(NAMESPACE), spare)
  server.close()
  await (await startInSpare('true')).exited
})

// The kernel keeps a closed connection for a minute, so no later test can start in it.
test('a later command has its gate there, and no port that it used holds up the next', async () => {
  const hangUp = `const server = net.createServer((it) => it.end()).listen(8124, () =>
    net.connect(8124).resume().on('close', () => server.close()))`
  const { exited, heard } = await startInSpare(
    `curl -fsS http://allowed.test/ && node -e ${quote(hangUp)} && echo done`,
  )
  await Promise.all([heard(/done/), exited])
  for (let turn = 0; turn < 3; turn++) assert.notEqual(await inside(NAMESPACE), spare)
  await inside('curl -fsS http://allowed.test/')
})

test("its counters reach the sandbox's later commands, and none after a reset", async () => {
  const host = `
    const { SandboxManager: manager } = require(${JSON.stringify(packageRoot)})
    const say = async (command) => String(child_process.execSync(await manager.wrapWithSandbox(command)))
    const hasCounted = async () => !/lo: +0 /.test(await say('grep lo: /proc/net/dev'))
    const open = () => manager.initialize({ network: { allowedDomains: [] } })
    open().then(async () => {
      await say('echo > /dev/udp/127.0.0.1/9')
      while (!(await hasCounted()));
      await manager.reset().then(open)
      for (let turn = 0; turn < 3; turn++) console.log(await hasCounted())
    })`
  assert.equal(await succeeds(run([process.execPath, '-e', host], { timeout: 60_000 })), 'false\nfalse\nfalse')
})
