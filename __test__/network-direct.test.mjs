// Programs that ignore the proxy variables, UDP, and commands that share a loopback.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import dgram from 'node:dgram'
import { once } from 'node:events'
import { test } from 'node:test'
import * as lab from './support/index.mjs'

const { defer, fails, follow, NAME_SERVER, sandbox, succeeds, uniqueName, wasLookedUp, workspace } = lab
const allowing = (...allowedDomains) => ({ network: { allowedDomains } })
const python = (code) => ['python3', '-c', `import fcntl, socket, sys\n${code}`]

test('every kind of resolver gets a stand-in address, and no name is looked up', async (t) => {
  const [box, name] = [await sandbox(t), uniqueName('other.test')]
  const query = `b'\\0\\1\\1\\0\\0\\1' + bytes(6) + b''.join(bytes([len(it)]) + it for it in b'${name}.'.split(b'.')) + b'\\0\\1\\0\\1'`
  const addresses = []
  for (const command of [
    `getent ahostsv4 ${name} | head -1 | cut -d' ' -f1`,
    `env -i getent hosts ${name} | cut -d' ' -f1`,
    ['node', '-e', `dns.promises.resolve4('${name}').then(([it]) => console.log(it))`],
    python(`s = socket.socket(type=socket.SOCK_DGRAM); s.connect(('198.18.0.1', 53)); s.send(${query})
print(socket.inet_ntoa(s.recv(512)[-4:]))`),
  ]) {
    addresses.push(await succeeds(box.exec(command)))
  }
  assert.deepEqual(addresses, Array(4).fill('198.18.0.2'))
  await box.exec(python(`socket.socket(type=socket.SOCK_DGRAM).sendto(${query}, ('${NAME_SERVER}', 53))`))
  await box.exec([
    'node',
    '-e',
    `dns.setServers(['${NAME_SERVER}']); dns.resolve4('${name}', process.exit); setTimeout(process.exit, 200)`,
  ])
  assert.equal(wasLookedUp(name), false)
})

test("a command's sockets exchange datagrams, and one of the host's gets none by any call", async (t) => {
  const received = []
  const server = dgram.createSocket('udp4').on('message', (message) => received.push(String(message)))
  await once(server.bind(0), 'listening')
  defer(t, () => server.close())
  const program = python(`host = ('127.0.0.1', ${server.address().port})
owner, asker, other = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(3)]
print(socket.inet_ntoa(fcntl.ioctl(owner, 0x8915, b'lo'.ljust(40, b'\\0'))[20:24]))
owner.bind(('', 0))
port = owner.getsockname()[1]
asker.sendto(b'ping', ('127.0.0.1', port))
message, peer = owner.recvfrom(9)
owner.sendto(message + b'-pong', peer)
print(asker.recvfrom(9) == (b'ping-pong', ('127.0.0.1', port)))
owner.sendto(b'self', ('127.0.0.1', port))
print(owner.recv(9))
for attempt in [lambda: other.sendto(b'x', host), lambda: other.sendmsg([b'x'], [], 0, host), lambda: other.connect(host),
    lambda: other.send(b'x'), lambda: other.send(b'x', socket.MSG_MORE), lambda: other.send(b'')]:
  try: attempt()
  except OSError: pass
owner.close()
socket.socket(type=socket.SOCK_DGRAM).bind(('', port))`)
  assert.equal(await succeeds((await sandbox(t)).exec(program)), "127.0.0.1\nTrue\nb'self'")
  server.send('from the host', server.address().port)
  await lab.until(() => received.length)
  assert.deepEqual(received, ['from the host'])
})

test("a command cannot share a UDP port of the host's, though another thread keeps asking to", async (t) => {
  const server = dgram.createSocket({ type: 'udp4', reuseAddr: true })
  await once(server.bind(0), 'listening')
  defer(t, () => server.close())
  const program = python(`import threading
s = socket.socket(type=socket.SOCK_DGRAM)
def insist():
  while True: s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
threading.Thread(target=insist, daemon=True).start()
for _ in range(300):
  try: s.bind(('127.0.0.1', ${server.address().port})); print('bound'); break
  except OSError: pass
else: s.bind(('127.0.0.1', 0)); print('another port')`)
  // With namespaces the port is the sandbox's own.
  assert.equal(await succeeds((await sandbox(t)).exec(program)), lab.isLandlock ? 'another port' : 'bound')
})

test("ssh reaches an allowed name, and git obeys a repository's core.sshCommand", async (t) => {
  workspace(t)
  const box = await sandbox(t, [allowing('allowed.test'), { filesystem: { allowWrite: ['.'] } }])
  const ssh = (host) => box.exec(`ssh -v -F /dev/null -p 80 ${host} true`)
  assert.match((await ssh('allowed.test')).stderr, /Connection established/)
  assert.equal((await ssh('other.test')).violations[0].target, 'other.test:80')
  await succeeds(lab.run("git init -q . && git config core.sshCommand 'echo my own ssh >&2; false'"))
  assert.match((await box.exec('git ls-remote ssh://allowed.test/repo')).stderr, /my own ssh/)
})

test("a command's own network rules hold through another command's proxy, and it lends them to none", async (t) => {
  const box = await sandbox(t, allowing('allowed.test', 'api.test'))
  const policy = { network: { allowedDomains: ['other.test'], deniedDomains: ['api.test'] } }
  const proxiesOf = async (options) => {
    const child = box.spawn('sh', ['-c', 'echo $HTTP_PROXY $FTP_PROXY; read end'], options)
    return (await follow(child.stdout)(/(.*)\n/))[1].split(' ')
  }
  const get = (proxy, host, options) => box.exec(`curl -fsS -x ${proxy} http://${host}/`, options)
  for (const proxy of await proxiesOf()) {
    await succeeds(get(proxy, 'api.test'))
    await succeeds(get(proxy, 'allowed.test', { policy }))
    assert.equal((await fails(get(proxy, 'api.test', { policy }))).violations[0].target, 'api.test:80')
  }
  for (const proxy of await proxiesOf({ policy })) await fails(get(proxy, 'other.test'))
  await succeeds(box.exec('curl -fsS http://other.test/', { policy }))

  const server = box.spawn('node', [
    '-e',
    "const s = net.createServer((it) => it.end('mine')).listen(0, () => console.log(`${s.address().port}`))",
  ])
  const [, port] = await follow(server.stdout)(/(\d+)\n/)
  assert.equal(await succeeds(box.exec(lab.talkTo(`localhost:${port}`), { policy })), 'mine')
})

test('a warning says so where two sandboxes cannot use one port', async (t) => {
  assert.equal(/loopback ports/.test((await sandbox(t)).enforcement.warnings.join()), lab.isLandlock)
})
