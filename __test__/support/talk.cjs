// A client to run in a sandbox: joins its standard streams to a socket, and passes a half-close on.
//   talk.cjs http | socks | HOST:PORT | /PATH
const net = require('node:net')

const target = process.argv[2]
const proxy = { http: process.env.HTTP_PROXY, socks: process.env.FTP_PROXY }[target]
const url = target.startsWith('/') ? undefined : new URL(proxy ?? `tcp://${target}`)
const socket = net.connect(url ? { host: url.hostname, port: Number(url.port) } : { path: target })
process.stdin.pipe(socket).setEncoding('latin1').pipe(process.stdout)
socket.on('error', (error) => {
  console.error(error.code)
  process.exitCode = 1
})
socket.on('close', () => process.stdin.destroy())
