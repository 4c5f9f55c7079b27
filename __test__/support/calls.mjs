// Raw system calls from a test, through calls.c.
import { constants } from 'node:fs'
import { getSystemErrorName } from 'node:util'
import { succeeds, tool } from './index.mjs'

export const HERE = -100
export const O = {
  ...Object.fromEntries(Object.entries(constants).map(([name, value]) => [name.replace(/^O_/, ''), value])),
  CLOEXEC: 0o2000000,
  PATH: 0o10000000,
  TMPFILE: 0o20000000 | constants.O_DIRECTORY,
}
export const CREATE = O.WRONLY | O.CREAT
export const AT = { SYMLINK_NOFOLLOW: 0x100, REMOVEDIR: 0x200, SYMLINK_FOLLOW: 0x400, EMPTY_PATH: 0x1000 }
export const RENAME = { NOREPLACE: 1, EXCHANGE: 2 }
export const [AF_UNIX, AF_INET, STREAM, DATAGRAM] = [1, 2, 1, 2]
/** Only x86-64 still has `open`, `mkdir` and the like beside their `at` forms. */
export const hasOldCalls = process.arch === 'x64'

/** Stands for the result of an earlier call, counted from 0. */
export const resultOf = (index) => ({ index })
/** A structure of 64-bit fields. */
export const longs = (...values) => Buffer.from(BigInt64Array.from(values, BigInt).buffer)

/** A socket address and its length. A name that starts with NUL is abstract. */
export function unixAddress(name) {
  return [Buffer.from(`\x01\0${name}`), 2 + name.length]
}

export function inetAddress(address, port) {
  return [Buffer.from([AF_INET, 0, port >> 8, port & 255, ...address.split('.').map(Number), ...Array(8).fill(0)]), 16]
}

function encode(operand) {
  if (typeof operand === 'string') return `=${operand}`
  if (Buffer.isBuffer(operand)) return `%${operand.toString('hex')}`
  return typeof operand === 'object' ? `$${operand.index}` : String(operand)
}

/** The command that makes these calls. Each is `[name, ...operands]`. */
export const calling = (calls) => [
  tool('calls'),
  ...calls.map(([name, ...rest]) => [name, ...rest.map(encode)].join('\t')),
]

/** The result of each call of such a command: a number, or an error's name. */
export async function resultsOf(running) {
  const numbers = (await succeeds(running)).split('\n').map(Number)
  return numbers.map((number) => (number < 0 ? getSystemErrorName(number) : number))
}

/** Makes the calls in a sandbox, and returns `ok` or an error's name for the last. */
export async function attempt(box, ...calls) {
  const last = (await resultsOf(box.exec(calling(calls)))).at(-1)
  return typeof last === 'number' ? 'ok' : last
}
