// The server that the benchmark downloads from: `/N` is N MiB. It prints its two ports.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import http from 'node:http'
import https from 'node:https'

const MEBIBYTE = Buffer.alloc(1 << 20, 'x')

/** @type {http.RequestListener} */
async function serve(request, response) {
  const count = Number.parseInt(request.url?.slice(1) ?? '', 10) || 0
  response.setHeader('content-length', count * MEBIBYTE.length)
  for (let sent = 0; sent < count; sent++) if (!response.write(MEBIBYTE)) await once(response, 'drain')
  response.end()
}

const servers = [
  http.createServer(serve),
  https.createServer({ key: readFileSync('key.pem'), cert: readFileSync('cert.pem') }, serve),
]
await Promise.all(servers.map((server) => once(server.listen(0, '127.0.0.1'), 'listening')))
const [plain, secure] = servers.map((server) => /** @type {import('node:net').AddressInfo} */ (server.address()).port)
console.log(JSON.stringify({ http: plain, https: secure }))
