// Makes a certificate authority and one server certificate, so that the tests need no openssl.
import { generateKeyPairSync, randomBytes, sign, X509Certificate } from 'node:crypto'
import { isIPv4 } from 'node:net'

const DAY_MS = 86_400_000

function der(tag, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)))
  const size = body.length
  const length = size < 128 ? [size] : size < 256 ? [0x81, size] : [0x82, size >> 8, size & 255]
  return Buffer.concat([Buffer.from([tag, ...length]), body])
}

const sequence = (...parts) => der(0x30, ...parts)
const oid = (hex) => der(0x06, Buffer.from(hex, 'hex'))
const named = (name) => sequence(der(0x31, sequence(oid('550403'), der(0x0c, name))))
const time = (ms) => der(0x17, `${new Date(ms).toISOString().replace(/\D/g, '').slice(2, 14)}Z`)
const ECDSA_SHA256 = sequence(oid('2a8648ce3d040302'))
const TRUE = der(0x01, [0xff])
const IS_AUTHORITY = sequence(oid('551d13'), TRUE, der(0x04, sequence(TRUE)))

function issue(subject, extension, issuer = subject) {
  const body = sequence(
    der(0xa0, der(0x02, [2])),
    der(0x02, [1], randomBytes(8)),
    ECDSA_SHA256,
    named(issuer.name),
    sequence(time(Date.now() - DAY_MS), time(Date.now() + DAY_MS)),
    named(subject.name),
    subject.publicKey.export({ type: 'spki', format: 'der' }),
    der(0xa3, sequence(extension)),
  )
  const signature = der(0x03, [0], sign('sha256', body, issuer.privateKey))
  return new X509Certificate(sequence(body, ECDSA_SHA256, signature)).toString()
}

/** Returns PEM text: the authority, and a certificate and key for these names and IPv4 addresses. */
export function makeCertificates(names) {
  const party = (name) => ({ name, ...generateKeyPairSync('ec', { namedCurve: 'P-256' }) })
  const [authority, server] = [party('Test authority'), party('Test origin')]
  const entries = names.map((name) => (isIPv4(name) ? der(0x87, name.split('.').map(Number)) : der(0x82, name)))
  return {
    ca: issue(authority, IS_AUTHORITY),
    cert: issue(server, sequence(oid('551d11'), der(0x04, sequence(...entries))), authority),
    key: server.privateKey.export({ type: 'pkcs8', format: 'pem' }),
  }
}
