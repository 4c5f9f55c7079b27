// The proxy's protocols, byte by byte, and parent proxies.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import { test } from 'node:test'
import {
  caFile,
  ECHO_PORT,
  fails,
  follow,
  listen,
  ORIGIN,
  sandbox,
  succeeds,
  talkTo,
  workspace,
} from './support/index.mjs'

const POLICY = { network: { allowedDomains: ['allowed.test', 'missing.test'] } }
const head = (...lines) => [...lines, '', ''].join('\r\n')
const socksRequest = (command, name, port) =>
  Buffer.from([5, 1, 0, 5, command, 0, 3, name.length, ...Buffer.from(name), port >> 8, port & 255])

async function open(t, policy = POLICY) {
  workspace(t)
  const box = await sandbox(t, policy)
  const exchange = async (door, input) => (await box.exec(talkTo(door), { input })).stdout
  const dial = () => {
    const [program, ...words] = talkTo('http')
    const client = box.spawn(program, words)
    return { client, send: (text) => client.stdin.write(text), hear: follow(client.stdout) }
  }
  return { box, exchange, dial }
}

test('a request reaches the origin whole, less what was meant for the proxy', async (t) => {
  const { box } = await open(t)
  const headers = `-H 'Proxy-Authorization: Basic eA==' -H 'Connection: x-hop' -H 'X-Hop: 1' -H 'X-Kept: 1' -H 'Host: other.test'`
  const seen = JSON.parse(
    await succeeds(box.exec(`curl -fsS -X PUT -d body ${headers} 'http://allowed.test/echo?a=%20'`)),
  )
  assert.deepEqual(
    [seen.method, seen.url, seen.body, seen.headers.host],
    ['PUT', '/echo?a=%20', 'body', 'allowed.test'],
  )
  assert.deepEqual(
    Object.keys(seen.headers).filter((name) => /^(x-|proxy-)/.test(name)),
    ['x-kept'],
  )
})

test("a refusal is srt's 403, and a host that is down is a 502", async (t) => {
  const { exchange } = await open(t)
  const refusal = await exchange('http', head('GET http://other.test/ HTTP/1.1', 'Host: other.test'))
  assert.match(
    refusal,
    /^HTTP\/1.1 403 .*X-Proxy-Error: blocked-by-allowlist.*Connection blocked by network allowlist/is,
  )
  for (const target of ['missing.test:80', 'allowed.test:9'])
    assert.match(await exchange('http', head(`CONNECT ${target} HTTP/1.1`)), /^HTTP\/1.1 502 /)
})

test('each request on a kept connection is judged', async (t) => {
  const { exchange } = await open(t)
  const requests = ['allowed.test', 'other.test', 'allowed.test:x@other.test', 'allowed.test'].map((host) =>
    head(`GET http://${host}/ HTTP/1.1`, 'Host: allowed.test'),
  )
  assert.deepEqual((await exchange('http', requests.join(''))).match(/(?<=HTTP\/1.1 )\d+/g), [
    '200',
    '403',
    '403',
    '200',
  ])
})

test('bodies stream both ways', async (t) => {
  const { send, hear } = (await open(t)).dial()
  send(
    `${head('POST http://allowed.test/stream HTTP/1.1', 'Host: allowed.test', 'Transfer-Encoding: chunked')}5\r\nfirst\r\n`,
  )
  await hear(/first/)
  send('6\r\nsecond\r\n0\r\n\r\n')
  assert.ok(await hear(/second\r\n0\r\n\r\n$/))
})

test('a large download arrives whole by each door', async (t) => {
  const { box } = await open(t)
  for (const door of ['', '-p', '-x "$FTP_PROXY"']) {
    assert.equal(await succeeds(box.exec(`curl -fsS ${door} http://allowed.test/bytes/20000000 | wc -c`)), '20000000')
  }
})

test('a WebSocket upgrade passes', async (t) => {
  const { send, hear } = (await open(t)).dial()
  send(
    head('GET http://allowed.test/socket HTTP/1.1', 'Host: allowed.test', 'Connection: Upgrade', 'Upgrade: websocket'),
  )
  await hear(/^HTTP\/1.1 101 .*websocket/is)
  send('a frame')
  assert.ok(await hear(/\r\n\r\na frame$/))
})

test('a tunnel carries early bytes and a half-close', async (t) => {
  const { exchange } = await open(t)
  assert.match(
    await exchange('http', `${head(`CONNECT allowed.test:${ECHO_PORT} HTTP/1.1`)}early `),
    /^HTTP\/1.1 200 .*\r\n\r\nearly bye$/s,
  )
  const reply = await exchange(
    'socks',
    Buffer.concat([socksRequest(1, 'allowed.test', ECHO_PORT), Buffer.from('early ')]),
  )
  assert.equal(reply, `\x05\0\x05\0\0\x01${'\0'.repeat(6)}early bye`)
})

test('SOCKS says why it refuses', async (t) => {
  const { exchange } = await open(t)
  for (const [request, code] of [
    [socksRequest(1, 'other.test', 80), 2],
    [socksRequest(1, 'other.test\0.allowed.test', 80), 2],
    [socksRequest(1, 'missing.test', 80), 4],
    [socksRequest(1, 'allowed.test', 9), 5],
    [socksRequest(3, 'allowed.test', 80), 7],
  ])
    assert.equal((await exchange('socks', request)).charCodeAt(3), code)
})

test('malformed, oversized and stalled requests harm no other', async (t) => {
  const { box, exchange, dial } = await open(t)
  const stalled = dial()
  stalled.send('GET http://allowed.test/ HTTP/1.1\r\nHost: allo')
  for (const input of [
    '\0\xff nonsense\r\n\r\n',
    head('GET / HTTP/1.1', 'Host: allowed.test'),
    head('CONNECT allowed.test HTTP/1.1'),
    head('CONNECT allowed.test:99999 HTTP/1.1'),
    head('GET ftp://allowed.test/ HTTP/1.1'),
    head('POST http://allowed.test/ HTTP/1.1', 'Content-Length: 1', 'Content-Length: 2'),
    head('GET http://allowed.test/ HTTP/1.1', `X-Long: ${'x'.repeat(2 ** 20)}`),
    Buffer.from([5, 200, 0]),
  ])
    assert.match(await exchange('http', input), /^(HTTP\/1.1 4\d\d |$)/, String(input).slice(0, 60))
  assert.equal(await succeeds(box.exec('curl -fsS http://allowed.test/')), 'hello from allowed.test')
})

test('a request that never ends is closed', { timeout: 120_000 }, async (t) => {
  const { client, send } = (await open(t)).dial()
  send('GET http://allowed.test/ HTTP/1.1\r\n')
  assert.equal((await client.exited).signal, null)
})

test("a command that hoards connections does not hold up another's", async (t) => {
  const { box } = await open(t)
  const hoard = `const { port } = new URL(process.env.HTTP_PROXY); let left = 900
    for (let n = left; n--; ) net.connect(port, '127.0.0.1').on('error', () => {}).on('connect', () => --left === 600 && console.log('many'))`
  await follow(box.spawn('node', ['-e', hoard]).stdout)(/many/)
  assert.equal(await succeeds(box.exec('curl -fsS http://allowed.test/')), 'hello from allowed.test')
})

function joinToOrigin(client, port) {
  const origin = net.connect(port, ORIGIN).on('error', () => client.destroy())
  client.pipe(origin).pipe(client)
}

test('an HTTP parent gets allowed traffic with its password, apart from noProxy', async (t) => {
  const seen = []
  const note = ({ url, headers }) => seen.push(`${url} ${atob(headers['proxy-authorization'].slice(6))}`)
  const parent = http.createServer((request, response) => note(request) && response.end('from the parent'))
  parent.on('connect', (request, client) => {
    note(request)
    client.write(head('HTTP/1.1 200 OK'))
    joinToOrigin(client, 443)
  })
  const url = `http://me:p%40ss@127.0.0.1:${await listen(t, parent)}`
  const { box } = await open(t, {
    network: {
      allowedDomains: ['allowed.test', 'api.test'],
      parentProxy: { http: url, https: url, noProxy: 'api.test' },
    },
  })
  assert.equal(await succeeds(box.exec('curl -fsS http://allowed.test/')), 'from the parent')
  assert.equal(
    await succeeds(box.exec(`curl -fsS --cacert ${caFile} https://allowed.test/`)),
    'hello from allowed.test',
  )
  assert.equal(await succeeds(box.exec('curl -fsS http://api.test/')), 'hello from api.test')
  await fails(box.exec('curl -fsS http://other.test/'))
  assert.deepEqual(seen, ['http://allowed.test/ me:p@ss', 'allowed.test:443 me:p@ss'])
  assert.doesNotMatch(await succeeds(box.exec('env')), /p%40ss/)
})

test('a SOCKS parent is given the name and the password', async (t) => {
  let heard = ''
  const parent = net.createServer(async (client) => {
    for (const answer of [
      [5, 2],
      [1, 0],
      [5, 0, 0, 1, 0, 0, 0, 0, 0, 0],
    ]) {
      heard += (await once(client, 'data'))[0]
      client.write(Buffer.from(answer))
    }
    joinToOrigin(client, 80)
  })
  const parentProxy = { http: `socks5://me:secret@127.0.0.1:${await listen(t, parent)}` }
  const { box } = await open(t, [POLICY, { network: { parentProxy } }])
  assert.equal(await succeeds(box.exec('curl -fsS http://allowed.test/')), 'hello from allowed.test')
  assert.match(heard, /me.secret.*allowed\.test/s)
})

test('a parent that fails is not gone around', async (t) => {
  const parent = net.createServer((client) => client.end(head('HTTP/1.1 407 No', 'Content-Length: 0')))
  const { exchange } = await open(t, [
    POLICY,
    { network: { parentProxy: { https: `http://127.0.0.1:${await listen(t, parent)}` } } },
  ])
  assert.match(await exchange('http', head('CONNECT allowed.test:443 HTTP/1.1')), /^HTTP\/1.1 502 .*407/s)
})
