// Passes: namespaces, landlock, root
import assert from 'node:assert/strict'
import dgram from 'node:dgram'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import { test } from 'node:test'
import { AF_INET, AF_UNIX, attempt, DATAGRAM, inetAddress, resultOf, STREAM, unixAddress } from './support/calls.mjs'
import {
  caFile,
  defer,
  ECHO_PORT,
  fails,
  follow,
  isLandlock,
  listen,
  NAME_SERVER,
  ORIGIN,
  OTHER_ORIGIN,
  run,
  sandbox,
  succeeds,
  talkTo,
  uniqueName,
  until,
  wasLookedUp,
  wasRequested,
  workspace,
} from './support/index.mjs'

const CURL = `curl -fsS --cacert ${caFile}`
const ROUTES = {
  'the HTTP proxy': (host) => `${CURL} http://${host}/`,
  CONNECT: (host) => `${CURL} https://${host}/`,
  SOCKS5: (host) => `${CURL} -x "$FTP_PROXY" https://${host}/`,
  'a direct connection': (host) => `${CURL} --noproxy '*' https://${host}/`,
  "Node's fetch": (host) => `node -e 'fetch("http://${host}/").then((it) => it.text()).then(console.log)'`,
}
const greeter = (text) => net.createServer((socket) => socket.end(text))
const allowing = (...allowedDomains) => ({ network: { allowedDomains } })
const connectUnix = (box, name) =>
  attempt(box, ['socket', AF_UNIX, STREAM, 0], ['connect', resultOf(0), ...unixAddress(name)])

for (const [route, get] of Object.entries(ROUTES)) {
  test(`by ${route}, only allowed hosts are reached or looked up`, async (t) => {
    workspace(t)
    const [allowed, denied, unlisted] = ['allowed.test', 'allowed.test', 'other.test'].map(uniqueName)
    const box = await sandbox(t, { network: { allowedDomains: ['*.allowed.test'], deniedDomains: [denied] } })
    assert.equal(await succeeds(box.exec(get(allowed))), `hello from ${allowed}`)
    assert.ok(wasLookedUp(allowed) && wasRequested(allowed))
    for (const host of [denied, unlisted]) {
      await fails(box.exec(get(host)), host)
      assert.deepEqual([wasLookedUp(host), wasRequested(host)], [false, false])
    }
  })
}

test('with no list there is no network, by any route', async (t) => {
  workspace(t)
  const [box, host] = [await sandbox(t), uniqueName('allowed.test')]
  for (const get of Object.values(ROUTES)) await fails(box.exec(get(host)))
  await fails(box.exec(ROUTES['a direct connection'](ORIGIN)))
  assert.equal(wasLookedUp(host), false)
  await succeeds(box.exec(ROUTES.CONNECT(host), { policy: allowing(host) }))
})

test('entries match by wildcard, port and address', async (t) => {
  workspace(t)
  const box = await sandbox(t, allowing('*.allowed.test', 'API.test:8080', OTHER_ORIGIN))
  const expected = {
    'a.b.allowed.test': 200,
    'A.ALLOWED.test.': 200,
    'allowed.test': 403,
    'notallowed.test': 403,
    'api.test:8080': 200,
    'api.test': 403,
    [OTHER_ORIGIN]: 200,
    [ORIGIN]: 403,
    'other.test': 403,
  }
  const script = 'for host; do curl -s -o /dev/null -w "%{http_code} " "http://$host/"; done'
  const codes = await succeeds(box.exec(['sh', '-c', script, 'sh', ...Object.keys(expected)]))
  assert.deepEqual(codes.split(' ').map(Number), Object.values(expected))
})

test('a redirect is judged like any request, and the violation grants just that host', async (t) => {
  workspace(t)
  const box = await sandbox(t, allowing('allowed.test'))
  const command = `${CURL} -L http://allowed.test/redirect/other.test`
  const [violation, ...others] = (await fails(box.exec(command))).violations
  assert.deepEqual(
    [violation.kind, violation.target, violation.blocked, others],
    ['connect', 'other.test:80', true, []],
  )
  assert.equal(await succeeds(box.exec(command, { policy: violation.grant })), 'hello from other.test')
})

test('an allowed name may not resolve to loopback or to a denied range', async (t) => {
  workspace(t)
  const port = await listen(t, greeter('HTTP/1.0 200 OK\r\n\r\nlocal'))
  const allowedDomains = ['loopback.test', 'other.test', 'allowed.test']
  const box = await sandbox(t, { network: { allowedDomains, deniedResolvedAddresses: ['192.0.2.16/28'] } })
  for (const host of [`loopback.test:${port}`, 'other.test']) {
    assert.match(
      (await fails(box.exec(`${CURL} http://${host}/`))).violations[0].reason,
      /loopback address|denied address/,
    )
  }
  await succeeds(box.exec(`${CURL} http://allowed.test/`))
  assert.equal(
    await succeeds(box.exec(`${CURL} -p http://loopback.test:${port}/`, { policy: allowing(`127.0.0.1:${port}`) })),
    'local',
  )
})

test('a direct connection to a listed address carries a half-close', async (t) => {
  workspace(t)
  const box = await sandbox(t, allowing(`${ORIGIN}:${ECHO_PORT}`))
  assert.equal(await succeeds(box.exec(talkTo(`${ORIGIN}:${ECHO_PORT}`), { input: 'ping ' })), 'ping bye')
  const { violations } = await fails(box.exec(talkTo(`${OTHER_ORIGIN}:${ECHO_PORT}`), { input: 'ping ' }))
  assert.equal(violations[0].target, `${OTHER_ORIGIN}:${ECHO_PORT}`)
})

test('no datagram leaves, even to the name server or an allowed host', async (t) => {
  workspace(t)
  const received = []
  const server = dgram.createSocket('udp4').on('message', (message) => received.push(String(message)))
  await once(server.bind(0), 'listening')
  defer(t, () => server.close())
  const send = (box, text, address) =>
    attempt(
      box,
      ['socket', AF_INET, DATAGRAM, 0],
      ['sendto', resultOf(0), text, text.length, 0, ...inetAddress(address, server.address().port)],
    )
  const box = await sandbox(t, allowing(ORIGIN))
  for (const address of [ORIGIN, NAME_SERVER, '127.0.0.1']) await send(box, 'confined', address)
  await send(await sandbox(t, { network: { mode: 'open' } }), 'open', ORIGIN)
  await until(() => received.length)
  assert.deepEqual(received, ['open'])
})

test("a listed localhost port is the host's, and no other is", async (t) => {
  workspace(t)
  const [listed, unlisted] = [await listen(t, greeter('listed')), await listen(t, greeter('unlisted'))]
  const box = await sandbox(t, allowing(`localhost:${listed}`))
  assert.equal(await succeeds(box.exec(talkTo(`127.0.0.1:${listed}`))), 'listed')
  for (const address of ['127.0.0.1', '0.0.0.0', '127.0.0.2']) await fails(box.exec(talkTo(`${address}:${unlisted}`)))
  await fails(box.exec(talkTo(`127.0.0.1:${unlisted}`), { policy: allowing('localhost') }))
})

test("0.0.0.0 leads to the sandbox's own server, unless the policy lists it", async (t) => {
  workspace(t)
  const [box, port] = [
    await sandbox(t),
    await listen(
      t,
      http.createServer((_, reply) => reply.end('host')),
    ),
  ]
  const serve =
    'const s = http.createServer((_, it) => it.end("mine")).listen(0, () => console.log(`${s.address().port}`))'
  const own = (await follow(box.spawn('node', ['-e', serve]).stdout)(/(\d+)\n/))[1]
  assert.equal(await succeeds(box.exec(`curl -f 0.0.0.0:${own}`)), 'mine')
  await fails(box.exec(`curl -f 0.0.0.0:${port}`))
  assert.equal(await succeeds(box.exec(`curl -f 0.0.0.0:${port}`, { policy: allowing(`0.0.0.0:${port}`) })), 'host')
})

test("an update opens and closes a port of the host's for a running shell", async (t) => {
  workspace(t)
  const [port, box] = [await listen(t, greeter('host')), await sandbox(t)]
  const shell = await box.shell()
  const hear = async () => (await shell.run(`(cat </dev/tcp/127.0.0.1/${port}) 2>/dev/null`)).output
  assert.equal(await hear(), '')
  const undo = box.update(allowing(`localhost:${port}`))
  assert.equal(await hear(), 'host')
  undo()
  assert.equal(await hear(), '')
})

test("a sandbox's server is reached by its next command, and by another sandbox never", async (t) => {
  workspace(t)
  const [box, other] = [await sandbox(t), await sandbox(t)]
  const serve =
    'const s = net.createServer((it) => it.end("mine")).listen(0, "0.0.0.0", () => console.log(`${s.address().port}`))'
  const port = Number((await follow(box.spawn('node', ['-e', serve]).stdout)(/(\d+)\n/))[1])
  assert.equal(await succeeds(box.exec(talkTo(`localhost:${port}`))), 'mine')
  await fails(other.exec(talkTo(`localhost:${port}`)))
  await fails(run(talkTo(`${ORIGIN}:${port}`)), 'a connection from another machine')
  // With no namespace, the server is on the host's own loopback.
  assert.equal((await run(talkTo(`127.0.0.1:${port}`))).stdout, isLandlock ? 'mine' : '')

  const exposed = await box.expose(port)
  assert.equal(await succeeds(run(talkTo(`127.0.0.1:${exposed.port}`))), 'mine')
  await exposed.close()
  if (exposed.port !== port) await fails(run(talkTo(`127.0.0.1:${exposed.port}`)))
  for (const hostPort of [port, exposed.port]) {
    assert.equal((await box.expose(port, { hostPort })).port, hostPort)
    assert.equal(await succeeds(run(talkTo(`127.0.0.1:${hostPort}`))), 'mine')
  }
  await assert.rejects(box.expose(port, { hostPort: exposed.port }), { code: 'EADDRINUSE' })
  await assert.rejects(box.expose(port, { hostPort: 0 }), { code: 'ERR_POLICY' })
})

for (const address of ['127.0.0.1', '::1']) {
  test(`a client of an exposed port waits for a server that is still starting on ${address}`, async (t) => {
    workspace(t)
    const box = await sandbox(t)
    const serve = `const server = require('http').createServer((_, out) => out.end('late'))
      process.stdin.on('data', () => server.listen(41873, '${address}')); console.log('ready')`
    const child = box.spawn('node', ['-e', serve])
    await follow(child.stdout)(/ready/)
    const client = net.connect((await box.expose(41873)).port, '127.0.0.1')
    await once(client, 'connect')
    client.write('GET / HTTP/1.0\r\n\r\n')
    child.stdin.write('go')
    await follow(client)(/late/)
  })
}

test("monitor mode reports what it lets through, and open mode is the host's network", async (t) => {
  workspace(t)
  const monitored = await sandbox(t, { network: { mode: 'monitor', deniedDomains: ['denied.test'] } })
  const { violations } = await monitored.exec(`${CURL} https://other.test/; ${CURL} https://denied.test/`)
  assert.deepEqual(
    violations.map(({ target, blocked }) => [target, blocked]),
    [
      ['other.test:443', false],
      ['denied.test:443', true],
    ],
  )
  const open = await sandbox(t, { network: { mode: 'open' } })
  assert.equal(await succeeds(open.exec(ROUTES['a direct connection']('other.test'))), 'hello from other.test')
  assert.equal(open.enforcement.guarantees.network, false)
})

test("the host's Unix sockets are out of reach unless they are listed", async (t) => {
  const { path } = workspace(t)
  const abstract = `\0${uniqueName('socket')}`.padEnd(108, '-')
  for (const name of [path('listed'), path('unlisted'), abstract]) await listen(t, greeter('host'), name)
  fs.symlinkSync('unlisted', path('alias'))
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] }, network: { allowUnixSockets: [path('listed')] } })
  assert.equal(await succeeds(box.exec(talkTo(path('listed')))), 'host')
  for (const name of ['unlisted', 'alias', abstract]) assert.notEqual(await connectUnix(box, name), 'ok', name)
  assert.equal((await box.exec(talkTo(path('unlisted')))).violations[0].kind, 'unixSocket')
  assert.equal(await connectUnix(await sandbox(t, { network: { allowAllUnixSockets: true } }), 'unlisted'), 'ok')
  const open = await sandbox(t, { network: { mode: 'open' } })
  for (const name of ['unlisted', abstract])
    assert.notEqual(await connectUnix(open, name), 'ok', `${name}, in open mode`)
})

test('a command uses the Unix sockets that it made, and those in its temporary folder', async (t) => {
  workspace(t)
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'] } })
  for (const address of ['own', `\0${uniqueName('own')}`].map(unixAddress)) {
    const server = [
      ['socket', AF_UNIX, STREAM, 0],
      ['bind', resultOf(0), ...address],
      ['listen', resultOf(0), 1],
    ]
    assert.equal(
      await attempt(box, ...server, ['socket', AF_UNIX, STREAM, 0], ['connect', resultOf(3), ...address]),
      'ok',
    )
  }
  const serve =
    'const at = `${os.tmpdir()}/s`; net.createServer((it) => it.end("shared")).listen(at, () => console.log(at))'
  const [, shared] = await follow(box.spawn('node', ['-e', serve]).stdout)(/(.+)\n/)
  assert.equal(await succeeds(box.exec(talkTo(shared))), 'shared')
  await fails((await sandbox(t)).exec(talkTo(shared)))
})
