// Hosts that withhold something, what Cordon says of them, and Cordon inside Cordon.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import net from 'node:net'
import { test } from 'node:test'
import {
  cli,
  fails,
  listen,
  packageRoot,
  quote,
  run,
  succeeds,
  talkTo,
  withholding,
  workspace,
} from './support/index.mjs'

const SETTINGS = {
  filesystem: { allowWrite: ['.'], denyRead: ['secret'] },
  network: { allowedDomains: ['allowed.test'] },
}
const HOSTS = [
  { name: 'a full host', withheld: [], backend: 'namespaces' },
  { name: 'a host that kills whoever chooses a processor', withheld: ['scheduling'], backend: 'namespaces' },
  { name: 'a container', withheld: ['container'], backend: 'landlock', cure: /seccomp=unconfined/ },
  { name: 'Ubuntu 24.04', withheld: ['ubuntu'], backend: 'landlock', cure: /AppArmor/ },
  { name: 'a kernel without Landlock', withheld: ['landlock'], backend: 'namespaces', cure: /lsm=/ },
  { name: 'a host whose seccomp listener is taken', withheld: ['listener'], backend: 'namespaces', cure: /listener/ },
  { name: 'a host with neither', withheld: ['landlock', 'listener'], backend: 'namespaces', cure: /lsm=/ },
]

function withSettings(file, settings) {
  fs.writeFileSync(file, JSON.stringify(settings))
  return [cli, '-s', file]
}

for (const { name, withheld, backend, cure } of HOSTS) {
  const there = (...command) => run([...withholding(...withheld), ...command])

  test(`the rules hold on ${name}`, async (t) => {
    const { path, work } = workspace(t, { secret: 'text' })
    for (const socket of ['listed', 'unlisted'])
      await listen(
        t,
        net.createServer((client) => client.end()),
        path(`../outside/${socket}`),
      )
    const connect = (socket) => talkTo(path(`../outside/${socket}`)).join(' ')
    const tries = {
      write: 'touch made',
      get: 'curl -fs http://allowed.test/',
      listed: connect('listed'),
      escape: 'touch ../outside/made',
      plant: 'echo > .bashrc',
      read: 'grep text secret',
      leak: 'curl -fs http://other.test/',
      direct: "curl -fs --noproxy '*' http://other.test/",
      unlisted: connect('unlisted'),
    }
    const script = Object.entries(tries).map(([label, command]) => `(${command}) >/dev/null 2>&1 && echo ${label}`)
    const settings = { ...SETTINGS, network: { ...SETTINGS.network, allowUnixSockets: [path('../outside/listed')] } }
    const { stdout, stderr } = await there(...withSettings('../s.json', settings), script.join('\n'))
    // With nothing to tell one Unix socket from another, all are refused.
    assert.equal(stdout, withheld.length === 2 ? 'write\nget\n' : 'write\nget\nlisted\n', stderr)
    assert.deepEqual(fs.readdirSync(work).sort(), ['made', 'secret'])
  })

  test(`probe and doctor tell the truth on ${name}`, async (t) => {
    workspace(t)
    const probed = JSON.parse(
      await succeeds(there('node', '-p', `JSON.stringify(require(${JSON.stringify(packageRoot)}).probe())`)),
    )
    const doctor = JSON.parse(await succeeds(there(cli, 'doctor', '--json')))
    const held = {
      // With neither, the host's FIFOs can be written.
      writes: withheld.length < 2,
      reads: true,
      protectedNames: true,
      network: true,
      unixSockets: true,
      processIsolation: backend === 'namespaces',
    }
    for (const report of [probed, doctor])
      assert.deepEqual(
        [report.backend, report.guarantees, report.warnings.length > 0],
        [backend, held, cure !== undefined],
      )
    assert.match(doctor.cures.join('\n'), cure ?? /^$/)
  })
}

test('where nothing can be enforced, nothing runs', async (t) => {
  workspace(t)
  for (const other of ['landlock', 'listener']) {
    const there = (...words) => run([...withholding('container', other), cli, ...words])
    const { exitCode, stdout, stderr } = await there('echo ran')
    assert.deepEqual([exitCode, stdout], [125, ''])
    assert.match(stderr, /namespaces are withheld.*cordon doctor/s)
    assert.match((await fails(there('doctor'))).stdout, /back end: none/)
  }
})

test('a rule that this host cannot hold runs nothing, and is named', async (t) => {
  workspace(t)
  for (const [withheld, settings, rule] of [
    ['container', { require: ['processIsolation'] }, /processIsolation/],
    ['listener', { filesystem: { allowWrite: ['.'], denyWrite: ['**/*.pem'] } }, /denyWrite "\*\*\/\*\.pem".*broker/],
  ]) {
    const command = [...withSettings('../s.json', settings), 'echo ran']
    const { exitCode, stdout, stderr } = await run([...withholding(withheld), ...command])
    assert.deepEqual([exitCode, stdout], [125, ''])
    assert.match(stderr, rule)
    assert.equal(await succeeds(run(command)), 'ran')
  }
})

test('inside another sandbox, the narrower rule wins', async (t) => {
  const { exists } = workspace(t, { 'both/': '', 'outer/': '', 'inner/': '' })
  const policy = (own) => ({
    filesystem: { allowWrite: ['both', own] },
    network: { allowedDomains: ['both.test', `${own}.test`] },
  })
  const inner = withSettings('inner.json', policy('inner'))
  const script =
    'for name in both outer inner; do touch $name/made; curl -fs http://$name.test/; done 2>/dev/null; true'
  const nested = [...inner, script].map(quote).join(' ')
  assert.equal(
    await succeeds(
      run([...withSettings('outer.json', { ...policy('outer'), allowNestedUserNamespaces: true }), nested]),
    ),
    'hello from both.test',
  )
  assert.deepEqual(
    ['both', 'outer', 'inner'].filter((name) => exists(`${name}/made`)),
    ['both'],
  )

  const refused = await run([...withSettings('outer.json', policy('outer')), nested])
  assert.deepEqual([refused.exitCode, refused.stdout], [125, ''])
})

test('where the broker guards Unix sockets, a datagram pair works and cannot send to a path', async (t) => {
  const { path } = workspace(t)
  const script = `from socket import *
one, other = socketpair(AF_UNIX, SOCK_DGRAM)
one.send(b'a'); one.send(b'b'); print(other.recv(9), other.recv(9))
try: one.sendto(b'c', ${JSON.stringify(path('host.sock'))})
except OSError: pass`
  const outer = `import subprocess, sys; from socket import *
host = socket(AF_UNIX, SOCK_DGRAM); host.bind('host.sock'); host.setblocking(False)
subprocess.run(sys.argv[1:], check=True)
try: print(host.recv(9))
except BlockingIOError: print('nothing')`
  const inside = [...withholding('landlock'), ...withSettings('settings.json', SETTINGS), 'python3', '-c', script]
  assert.equal(await succeeds(run(['python3', '-c', outer, ...inside])), "b'a' b'b'\nnothing")
})
