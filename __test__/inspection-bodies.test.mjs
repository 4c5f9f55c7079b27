// Masking changes nothing in a body but the secret, in both directions.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { deflateSync, gzipSync } from 'node:zlib'
import { fails, follow, quote, succeeds } from './support/index.mjs'
import { curl, echoed, HOSTS, inspecting, secureServer } from './support/inspection.mjs'

const REAL = 'real/se+cret "x"&<y>'

async function masking(t, serve, real = REAL) {
  const host = serve && (await secureServer(t, serve))
  const box = await inspecting(t, {
    network: { allowedDomains: host ? [host] : HOSTS },
    env: { set: { TOKEN: real } },
    credentials: { envVars: [{ name: 'TOKEN', mode: 'mask' }] },
  })
  return { box, url: `https://${host}`, standIn: await succeeds(box.exec('printf %s "$TOKEN"')) }
}

test('a secret is encoded as its body needs', async (t) => {
  const { box } = await masking(t)
  const sent = async (words) => (await echoed(box, `${words} https://api.test/echo`)).body
  assert.equal(new URLSearchParams(await sent('--data-urlencode "key=$TOKEN"')).get('key'), REAL)
  for (const option of ['--json', '-d']) assert.equal(JSON.parse(await sent(`${option} "[\\"$TOKEN\\"]"`))[0], REAL)
  assert.equal(
    await sent('-H "Content-Type: text/xml" -d "<a>$TOKEN</a>"'),
    '<a>real/se+cret &quot;x&quot;&amp;&lt;y&gt;</a>',
  )
  assert.equal(await sent('-H "Content-Type: text/plain" -d "a=$TOKEN"'), `a=${REAL}`)
  assert.equal(await sent('-H "Content-Type: text/plain" -d "[a] $TOKEN"'), `[a] ${REAL}`)
  assert.equal(JSON.parse(await sent('-H "Content-Type: text/plain" -d "{\\"a\\":\\"$TOKEN\\"}"')).a, REAL)
  assert.equal(await sent('--json "$TOKEN"'), REAL)
})

test('an upload with no stand-in keeps its length, also where it is too long to hold', async (t) => {
  const { box, url } = await masking(t, (request, response) =>
    request.resume().on('end', () => response.end(request.headers['content-length'])),
  )
  for (const size of [2e6, 7e7]) {
    const upload = `truncate -s ${size} "$TMPDIR/f"; curl -sS --http1.1 -T "$TMPDIR/f" ${url}/`
    assert.equal(await succeeds(box.exec(upload)), String(size))
  }
})

test('a message that ends like the start of a stand-in or a secret is not held back', async (t) => {
  const { box, url, standIn } = await masking(t, (request, response) => request.pipe(response))
  const client = `const call = require('node:http2').connect('${url}').request({ ':method': 'POST' })
    process.stdin.pipe(call).pipe(process.stdout)`
  const child = box.spawn('node', ['-e', client])
  const hears = follow(child.stdout)
  for (const [message, heard] of [
    ['proof', /proof$/],
    [' more', /proof more$/],
    [` ${standIn}.`, new RegExp(`proof more ${standIn}.$`)],
  ]) {
    child.stdin.write(message)
    assert.ok(await hears(heard))
  }
})

test('a secret in a response is masked again, in every framing and coding', async (t) => {
  const codings = { identity: Buffer.from, gzip: gzipSync, deflate: deflateSync }
  const { box, url, standIn } = await masking(t, async (request, response) => {
    const [, coding, framing] = request.url.split('/')
    const body = codings[coding](`${REAL} ${encodeURIComponent(REAL)} ${JSON.stringify(REAL)}`)
    response.setHeader('content-encoding', coding)
    if (framing === 'sized') response.setHeader('content-length', body.length)
    response.write(body.subarray(0, 16))
    await sleep(150)
    response.end(body.subarray(16))
  })
  const all = `${url}/{${Object.keys(codings)}}/{sized,streamed}`
  for (const version of ['--http1.1', '--http2']) {
    const lines = (await curl(box, `${version} --compressed -w '\\n' ${quote(all)}`)).split('\n')
    assert.deepEqual(lines, Array(6).fill(`${standIn} ${standIn} "${standIn}"`))
  }
})

test('a secret that a pause cuts after its first letters still does not come through', async (t) => {
  let finish
  const { box, url, standIn } = await masking(t, (_, response) => {
    response.write(REAL.slice(0, 2))
    finish = () => response.end(`${REAL.slice(2)}.`)
  })
  const hears = follow(box.spawn('curl', ['-sN', url]).stdout)
  await hears(/^re$/)
  finish()
  assert.equal((await hears(/.*\.$/))[0], `re${standIn.slice(2)}.`)
})

test('a response keeps its stated length and its bytes, but for a secret', async (t) => {
  const noise = randomBytes(4e6).toString('hex')
  const bodies = {
    '/short': gzipSync('nothing secret', { level: 9 }),
    '/long': gzipSync(noise, { level: 1 }),
    '/long-secret': gzipSync(`${noise}${REAL}`, { level: 1 }),
    '/plain-secret': Buffer.from(`${noise}${REAL}`),
  }
  const { box, url, standIn } = await masking(t, ({ url }, response) => {
    const coding = url.startsWith('/plain') ? 'identity' : 'gzip'
    response.writeHead(200, { 'content-length': bodies[url].length, 'content-encoding': coding }).end(bodies[url])
  })
  for (const path of ['/short', '/long']) {
    const sizes = await curl(box, `-o /dev/null -w '%header{content-length} %{size_download}' ${url}${path}`)
    assert.equal(sizes, `${bodies[path].length} ${bodies[path].length}`)
  }
  assert.equal(await curl(box, `${url}/plain-secret | tail -c +${noise.length + 1}`), standIn.slice(0, REAL.length))
  const { stdout } = await fails(box.exec(`set -o pipefail; curl -s --compressed ${url}/long-secret | tail -c 99`))
  assert.ok(!stdout.includes(REAL))
})

test('an empty body that names a coding stays empty', async (t) => {
  const { box, url } = await masking(t, (_, response) => {
    response.writeHead(200, { 'content-encoding': 'gzip' }).write('')
    setImmediate(() => response.end())
  })
  for (const version of ['--http1.1', '--http2']) assert.equal(await curl(box, `${version} ${url}`), '')
})

test('a login, a trailer and a status line give no secret back, and no unreadable coding is asked for', async (t) => {
  const { box, url, standIn } = await masking(t, ({ headers, httpVersion }, response) => {
    if (httpVersion === '1.1') response.statusMessage = REAL
    response.setHeader('trailer', 'x-last')
    response.addTrailers({ 'x-last': REAL })
    response.write(`${headers.authorization} (${headers['accept-encoding']})\n`)
    response.end()
  })
  for (const version of ['--http1.1', '--http2']) {
    const headers = "-H 'TE: trailers' -H 'Accept-Encoding: br, gzip;q=0.5, zstd'"
    const all = await curl(box, `${version} -D - ${headers} -u "me:$TOKEN" ${url}`)
    assert.ok(all.includes(`Basic ${btoa(`me:${standIn}`)} (gzip;q=0.5)`), all)
    assert.ok(all.includes(`ast: ${standIn}`) && !all.includes(REAL), all)
  }
})
