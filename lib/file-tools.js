'use strict'
// A sandbox's file tools. This checks their arguments, and the addon does the work off the JavaScript thread.

const { EventEmitter } = require('node:events')
const { Readable } = require('node:stream')
const { fileURLToPath } = require('node:url')
const { failure } = require('./errors.js')
const { checkOptions, DATA, expect, SIGNAL, TEXT } = require('./options.js')

/** @typedef {import('../index.js').FileTools} Api */
/** @typedef {import('./addon').Sandbox} Native */
/** @typedef {import('./options.js').Kind} Kind */

const MAX_FILE_BYTES = 512 << 20
const DEFAULT_LIMIT = 100_000

/** @type {Kind} */
const PATH = [
  'a path that is not empty and has no NUL character, or a file: URL',
  (value) => (typeof value === 'string' ? /^[^\0]+$/.test(value) : value instanceof URL && value.protocol === 'file:'),
]
/** @type {Kind} */
const FLAG = ['true or false', (value) => typeof value === 'boolean']
/** @type {Kind} */
const COUNT = ['a whole number, 0 or above', (value) => Number.isSafeInteger(value) && value >= 0]
/** @type {Kind} */
const WRITE_FLAG = ['w, a or wx', (value) => ['w', 'a', 'wx'].includes(value)]
/** @type {Kind} */
const ENCODING = ['an encoding, such as utf8', (value) => value === null || Buffer.isEncoding(value)]
/** @type {Kind} */
const LINE = ['a line number, 1 or above', (value) => Number.isSafeInteger(value) && value > 0]
/** The mode that `stat` gives may be passed as it is, with the bits of the file's type. @type {Kind} */
const MODE = [
  'a mode without set-ID and sticky bits',
  (value) => Number.isInteger(value) && value >= 0 && (value & 0o7777) <= 0o777,
]
/** @type {Kind} */
const LIMIT = [COUNT[0], (value) => value === Infinity || COUNT[1](value)]
const OF_SEARCH = { cwd: PATH, ignored: FLAG, limit: LIMIT }

/**
 * Checks a tool's options, and runs it under the rules that are in force now.
 * @template T
 * @param {Native} sandbox
 * @param {{ signal?: AbortSignal | null }} options
 * @param {Record<string, Kind>} known
 * @param {(call: import('./addon').FileCall) => Promise<T>} work
 */
async function call(sandbox, options, known, work) {
  checkOptions(options, { ...known, signal: SIGNAL })
  const { signal } = options
  signal?.throwIfAborted()
  const fileCall = sandbox.fileCall()
  const abort = () => fileCall.abort()
  signal?.addEventListener('abort', abort)
  try {
    return await work(fileCall)
  } catch (error) {
    throw /** @type {NodeJS.ErrnoException} */ (error).code === 'ABORT_ERR' ? signal?.reason : error
  } finally {
    signal?.removeEventListener('abort', abort)
    fileCall.end()
  }
}

/**
 * @param {unknown} path
 * @param {string} [name]
 */
function toPath(path, name = 'path') {
  expect(name, path, PATH)
  return typeof path === 'string' ? path : fileURLToPath(/** @type {URL} */ (path))
}

/**
 * As in Node, an encoding can stand for the options.
 * @param {any} options
 */
const withEncoding = (options) => (typeof options === 'string' ? { encoding: options } : (options ?? {}))

/**
 * @param {string | ArrayBufferView} data
 * @param {BufferEncoding | null} [encoding]
 */
function toBytes(data, encoding) {
  expect('data', data, DATA)
  if (typeof data === 'string') return Buffer.from(data, encoding ?? 'utf8')
  return Buffer.from(data.buffer, data.byteOffset, data.byteLength)
}

/**
 * A stream is gathered before the file is touched, so that one which fails leaves the old text.
 * @param {AsyncIterable<string | Uint8Array>} stream
 * @param {{ encoding?: BufferEncoding, signal?: AbortSignal }} options
 */
async function gather(stream, { encoding, signal }) {
  const chunks = []
  let length = 0
  for await (const chunk of Readable.from(stream, { signal: signal ?? undefined })) {
    // The stream may fill the same buffer again.
    const copy = Buffer.from(toBytes(chunk, encoding))
    chunks.push(copy)
    length += copy.length
    if (length > MAX_FILE_BYTES) throw failure('EFBIG', 'data: a stream may have 512 MiB at most')
  }
  return Buffer.concat(chunks, length)
}

/** @param {import('../index.js').SearchOptions} options */
const toSearch = ({ cwd = '.', ignored = false, limit = DEFAULT_LIMIT }) => ({
  cwd: toPath(cwd, 'cwd'),
  ignored,
  limit: Math.min(limit, 2 ** 32 - 1),
})

/**
 * @template T
 * @param {{ items: T[], truncated: boolean }} found
 */
const toFound = ({ items, truncated }) =>
  /** @type {import('../index.js').Found<T>} */ (Object.defineProperty(items, 'truncated', { value: truncated }))

/**
 * The base class of a sandbox.
 * @extends {EventEmitter<import('../index.js').SandboxEvents>}
 * @implements {Api}
 */
class FileTools extends EventEmitter {
  #sandbox

  /** @param {Native} sandbox */
  constructor(sandbox) {
    super()
    this.#sandbox = sandbox
  }

  /**
   * @param {string | URL} path
   * @param {BufferEncoding | object} [given]
   * @returns {Promise<any>}
   */
  readFile(path, given) {
    const options = withEncoding(given)
    const known = { offset: COUNT, length: COUNT, startLine: LINE, endLine: LINE, encoding: ENCODING }
    return call(this.#sandbox, options, known, async (tools) => {
      const { offset, length, startLine, endLine, encoding } = options
      const bytes = await tools.readFile(toPath(path), { offset, length, startLine, endLine })
      return encoding ? bytes.toString(encoding) : bytes
    })
  }

  /** @type {Api['readStream']} */
  readStream(path, options = {}) {
    return call(this.#sandbox, options, { offset: COUNT, length: COUNT }, async (tools) => {
      const file = await tools.open(toPath(path), { offset: options.offset, length: options.length })
      return new Readable({
        signal: options.signal ?? undefined,
        read() {
          file.read().then(
            (chunk) => this.push(chunk.length > 0 ? chunk : null),
            (error) => this.destroy(error),
          )
        },
        destroy(error, done) {
          file.close()
          done(error)
        },
      })
    })
  }

  /** @type {Api['writeFile']} */
  writeFile(path, data, given) {
    const options = withEncoding(given)
    const known = { flag: WRITE_FLAG, mode: MODE, encoding: ENCODING }
    return call(this.#sandbox, options, known, async (tools) => {
      const [target, { flag = 'w', mode = 0o666, encoding }] = [toPath(path), options]
      const source = /** @type {any} */ (data)
      const bytes = source?.[Symbol.asyncIterator] ? await gather(source, options) : toBytes(source, encoding)
      await tools.writeFile(target, bytes, flag, mode & 0o777)
    })
  }

  /** @type {Api['editFile']} */
  editFile(path, edit, options = {}) {
    return call(this.#sandbox, options, {}, async (tools) => {
      checkOptions(edit, { old: TEXT, new: TEXT, all: FLAG })
      for (const name of /** @type {const} */ (['old', 'new'])) expect(name, edit[name], TEXT)
      return { replacements: await tools.editFile(toPath(path), edit.old, edit.new, edit.all ?? false) }
    })
  }

  /** @type {Api['stat']} */
  stat(path, options = {}) {
    return call(this.#sandbox, options, { follow: FLAG }, (tools) => tools.stat(toPath(path), options.follow ?? false))
  }

  /** @type {Api['readdir']} */
  readdir(path, options = {}) {
    return call(this.#sandbox, options, {}, (tools) => tools.readdir(toPath(path)))
  }

  /** @type {Api['mkdir']} */
  mkdir(path, options = {}) {
    return call(this.#sandbox, options, { recursive: FLAG }, (tools) =>
      tools.mkdir(toPath(path), options.recursive ?? false),
    )
  }

  /** @type {Api['rename']} */
  rename(from, to, options = {}) {
    return call(this.#sandbox, options, {}, (tools) => tools.rename(toPath(from, 'from'), toPath(to, 'to')))
  }

  /** @type {Api['rm']} */
  rm(path, options = {}) {
    return call(this.#sandbox, options, { recursive: FLAG, force: FLAG }, (tools) =>
      tools.rm(toPath(path), options.recursive ?? false, options.force ?? false),
    )
  }

  /** @type {Api['glob']} */
  glob(pattern, options = {}) {
    return call(this.#sandbox, options, { ...OF_SEARCH, directories: FLAG }, async (tools) => {
      expect('pattern', pattern, TEXT)
      return toFound(await tools.glob(pattern, toSearch(options), options.directories ?? false))
    })
  }

  /** @type {Api['grep']} */
  grep(pattern, options = {}) {
    const known = { ...OF_SEARCH, path: PATH, glob: TEXT, literal: FLAG, ignoreCase: FLAG }
    return call(this.#sandbox, options, known, async (tools) => {
      expect('pattern', pattern, TEXT)
      const { path = '.', glob, literal = false, ignoreCase = false } = options
      return toFound(await tools.grep(pattern, toSearch(options), { path: toPath(path), glob, literal, ignoreCase }))
    })
  }
}

module.exports = { FileTools }
