'use strict'
// A command that runs in the background, and whose output is read in pieces.

const { EventEmitter, once } = require('node:events')
const { StringDecoder } = require('node:string_decoder')
const { ABORT, drain } = require('./exec.js')
const { failure } = require('./errors.js')
const { AMOUNT, checkOptions, DATA, expect, SIGNAL } = require('./options.js')
const { OutputTail } = require('./output-tail.js')

/** @typedef {import('../index.js').Job} Api */

const DEFAULT_KEPT_BYTES = 1 << 20
/** Twice this is held at times, and V8's longest string has 512 MiB. */
const MAX_KEPT_BYTES = 200 << 20
const LONGEST_TIMER_MS = 2 ** 31 - 1
const CTRL_D = '\x04'

/** @implements {Api} */
class Job {
  #child
  #kill
  #terminal
  #tail
  /** Emits `change` for new output and for the end. */
  #events = new EventEmitter().setMaxListeners(0)
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() }
  #isRunning = true
  #isAtLineStart = true

  /**
   * @param {string | readonly string[]} command
   * @param {import('../index.js').JobOptions} options
   * @param {(forNode: import('node:child_process').SpawnOptions) =>
   *   { child: import('./sandbox.js').Child, kill: (signal: NodeJS.Signals) => void }} start
   */
  constructor(command, { keepBytes = DEFAULT_KEPT_BYTES, terminal, signal }, start) {
    signal?.throwIfAborted()
    this.#tail = new OutputTail(Math.floor(Math.min(keepBytes, MAX_KEPT_BYTES)))
    this.#terminal = terminal
      ? new (require('./terminal.js').Terminal)((chunk) => this.#add('stdout', chunk))
      : undefined
    try {
      if (typeof terminal === 'object') this.resize(terminal.columns, terminal.rows)
      const inner = this.#terminal?.inner
      const started = start(inner === undefined ? {} : { stdio: [inner, inner, inner], detached: true })
      this.#child = started.child
      this.#kill = started.kill
    } catch (error) {
      this.#terminal?.close()
      throw error
    }
    const child = this.#child.on('error', () => {})
    // A command need not read its input.
    child.stdin?.on('error', () => {})
    child.stdout?.on('data', (chunk) => this.#add('stdout', chunk))
    child.stderr?.on('data', (chunk) => this.#add('stderr', chunk))
    const abort = child[ABORT]
    signal?.addEventListener('abort', abort)

    this.command = command
    this.commandId = child.commandId
    this.pid = child.pid
    /** @type {Api['exited']} */
    this.exited = drain(child).then((exit) => {
      signal?.removeEventListener('abort', abort)
      this.#terminal?.drain()
      this.#terminal?.close()
      for (const stream of /** @type {const} */ (['stdout', 'stderr'])) this.#add(stream, undefined)
      this.#isRunning = false
      this.#events.emit('change')
      return exit
    })
  }

  /** @type {Api['read']} */
  read() {
    const { output, omittedBytes, running } = this.readStreams()
    return { output, truncated: omittedBytes > 0, running }
  }

  /** @type {Api['readStreams']} */
  readStreams() {
    return { ...this.#tail.take(), running: this.#isRunning }
  }

  /** @type {Api['wait']} */
  async wait(options = {}) {
    checkOptions(options, { timeoutMs: AMOUNT, signal: SIGNAL })
    const { timeoutMs = Infinity, signal } = options
    signal?.throwIfAborted()
    if (!this.#isRunning || !this.#tail.isEmpty) return true
    const waiting = new AbortController()
    const stop = () => waiting.abort()
    const timer = timeoutMs <= LONGEST_TIMER_MS ? setTimeout(stop, timeoutMs) : undefined
    signal?.addEventListener('abort', stop)
    const hasNews = await once(this.#events, 'change', waiting).then(Boolean, () => false)
    clearTimeout(timer)
    signal?.removeEventListener('abort', stop)
    signal?.throwIfAborted()
    return hasNews
  }

  /** @type {Api['write']} */
  write(input) {
    expect('input', input, DATA)
    const bytes = Buffer.from(
      typeof input === 'string' ? Buffer.from(input) : new Uint8Array(input.buffer, input.byteOffset, input.byteLength),
    )
    if (!this.#isRunning || bytes.length === 0) return
    if (this.#child.stdin?.writableEnded) throw failure('ERR_CLOSED', "the job's input is closed")
    this.#isAtLineStart = /[\r\n]/.test(bytes.toString('latin1', bytes.length - 1))
    ;(this.#terminal ?? this.#child.stdin)?.write(bytes)
  }

  closeInput() {
    // In the middle of a line, the first Ctrl-D only sends what has been typed.
    if (this.#terminal) this.write(CTRL_D.repeat(this.#isAtLineStart ? 1 : 2))
    else this.#child.stdin?.end()
  }

  /** @type {Api['resize']} */
  resize(columns, rows) {
    if (!this.#terminal) throw failure('ERR_POLICY', 'resize: the job was started without a terminal')
    if (![columns, rows].every((size) => Number.isInteger(size) && size > 0 && size < 65536)) {
      throw failure('ERR_POLICY', 'columns and rows: expected numbers from 1 to 65535')
    }
    if (this.#isRunning) this.#terminal.resize(columns, rows)
  }

  /** @type {Api['kill']} */
  kill(signal = 'SIGTERM') {
    this.#kill(signal)
  }

  /**
   * @param {'stdout' | 'stderr'} stream
   * @param {Buffer | undefined} chunk `undefined` at the end
   */
  #add(stream, chunk) {
    if (!this.#isRunning) return
    const text = chunk ? this.#decoders[stream].write(chunk) : this.#decoders[stream].end()
    if (text === '') return
    this.#tail.add(stream, text)
    this.#events.emit('change')
  }
}

module.exports = { Job }
