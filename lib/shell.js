'use strict'
// A lasting bash on a pseudo-terminal.
//
// Bash reads its commands from a socket and reports each status there, and only the commands are given the terminal.
// So no prompt, echo or marker is ever mixed with their output, and nothing that they print can pass for a status.

const { constants } = require('node:os')
const { StringDecoder } = require('node:string_decoder')
const { setTimeout: sleep } = require('node:timers/promises')
const { startFailure } = require('./exec.js')
const { deliver, failure, shield } = require('./host.js')
const { Kept } = require('./kept.js')
const { checkOptions, OF_SHELL_RUN } = require('./options.js')
const { Terminal } = require('./terminal.js')

/** @typedef {import('../index.js').Shell} Api */
/** @typedef {import('../index.js').Violation} Violation */
/** @typedef {{ child: import('./sandbox.js').Child, forgetViolations(): void, interrupt(signal: number): void }} Process */
/** @typedef {(argv: string[], env: Record<string, string>, stdio: (number | 'pipe')[], onViolation: (violation: Violation) => void) => Process} Start */

const ARGUMENTS = ['-c', 'exec "$BASH" --norc --noprofile --noediting +H -i 61<&0 <&3 3<&-']
/** A pager would wait for a key that nobody presses. */
const VARIABLES = { PAGER: 'cat', GIT_PAGER: 'cat' }
const SET_UP = [
  'exec >/dev/null 2>&1; set +o history; unset HISTFILE',
  // After an unclosed `$(`, bash 5.2 corrupts its memory at the next quote, unless another syntax error comes first.
  // Under a script's `set -e`, that one would end the shell, as would any later run that failed.
  `__cordon_report() { local status=$?; builtin set +e; builtin eval ')' || builtin printf '%s %s\\n' "$1" "$status" >&0; return "$status"; }`,
  // The second is for a command that has told the shell to ignore SIGINT.
  `trap 'exit 143' TERM; trap 'trap - INT; kill -INT $$' USR2`,
].join('\n')
const ON_TERMINAL = '<&61 >&61 2>&61 61<&-'
/** Under `.` the shell keeps its remarks about jobs to itself, and `eval` keeps that file's name out of errors. */
const RUN_TEXT = `\\builtin . /dev/fd/62 62<<<'\\builtin eval -- "$__cordon_text" 62<&-' ${ON_TERMINAL}`
/** Lines that were typed and that no program has read are commands, as on any terminal. */
const RUN_TYPED = `while \\builtin read -t 0 && IFS= \\builtin read -r __cordon_line; do \\builtin eval -- "$__cordon_line"; done ${ON_TERMINAL}`

const INTERRUPT_EVERY_MS = 150
const INTERRUPT_ATTEMPTS = 30
/** Long enough for a signal to get from the host through the launcher and init to the shell. */
const SIGNAL_TRAVEL_MS = 20
const MAX_COMMAND_BYTES = 16 << 20
const LONGEST_TIMER_MS = 2 ** 31 - 1

/** @implements {Api} */
class Shell {
  #limits
  #terminal = new Terminal((chunk) => this.#print(chunk))
  #decoder = new StringDecoder()
  /** @type {Set<(text: string) => void>} */
  #listeners = new Set()
  #process
  #channel
  #hasEnded = false
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve()
  #lastReport = 0
  /** @type {{ id: number, resolve: (status: number | null) => void } | undefined} */
  #awaited
  /** @type {{ print: (chunk: Buffer) => void, violations: Violation[] } | undefined} */
  #current

  /**
   * @param {import('../index.js').Limits} limits
   * @param {Start} start
   */
  static async open(limits, start) {
    const shell = new Shell(limits, start)
    const said = new Kept(4096)
    shell.#current = { print: (chunk) => said.add(chunk), violations: [] }
    await shell.#send(SET_UP)
    if (!shell.#hasEnded) return shell
    const { failure: reason = 'the shell ended at once', exitCode } = await shell.#process.child.exited
    throw startFailure(reason, exitCode, said.text())
  }

  /**
   * @param {import('../index.js').Limits} limits
   * @param {Start} start
   */
  constructor(limits, start) {
    this.#limits = limits
    const { inner } = this.#terminal
    try {
      this.#process = start(ARGUMENTS, VARIABLES, [inner, inner, inner, 'pipe'], (violation) =>
        this.#current?.violations.push(violation),
      )
    } catch (error) {
      this.#terminal.close()
      throw error
    }
    const child = this.#process.child.on('error', () => {})
    this.#channel = /** @type {import('node:net').Socket | undefined} */ (child.stdio?.[3])
    let unread = ''
    this.#channel
      ?.setEncoding('latin1')
      .on('error', () => {})
      .on('data', (text) => {
        const lines = (unread + text).split('\n')
        unread = (lines.pop() ?? '').slice(-100)
        for (const [id, status] of lines.map((line) => line.split(' ').map(Number))) {
          if (id === this.#awaited?.id) this.#awaited.resolve(status)
        }
      })
    void child.exited.then(({ exitCode }) => {
      this.#hasEnded = true
      this.#terminal.drain()
      this.#terminal.close()
      this.#channel?.destroy()
      this.#awaited?.resolve(exitCode)
    })
  }

  /** @type {Api['run']} */
  async run(command, options = {}) {
    if (typeof command !== 'string' || command.includes('\0') || command.length > MAX_COMMAND_BYTES) {
      throw failure('ERR_POLICY', 'command: expected text of at most 16 MiB, with no NUL character')
    }
    checkOptions(options, OF_SHELL_RUN)
    const kept = new Kept(options.keepBytes)
    const turn = this.#queue.then(() => this.#run(command, kept, options))
    this.#queue = turn.catch(() => {})
    return turn
  }

  /** @type {Api['write']} */
  write(keys) {
    this.#ensureOpen()
    this.#terminal.write(keys)
    // The runs that were asked for first have the first claim on the keys.
    if (/[\r\n]/.test(keys)) void this.#queue.then(() => this.#channel?.write(`${RUN_TYPED}\n`))
  }

  /** @type {Api['resize']} */
  resize(columns, rows) {
    this.#ensureOpen()
    if (![columns, rows].every((size) => Number.isInteger(size) && size > 0 && size < 65536)) {
      throw failure('ERR_POLICY', 'columns and rows: expected numbers from 1 to 65535')
    }
    this.#terminal.resize(columns, rows)
  }

  /** @type {Api['onData']} */
  onData(listener) {
    this.#listeners.add(listener)
    return () => void this.#listeners.delete(listener)
  }

  async close() {
    this.#process.child.kill('SIGKILL')
    await this.#process.child.exited
  }

  [Symbol.asyncDispose]() {
    return this.close()
  }

  /**
   * @param {string} command
   * @param {InstanceType<typeof Kept>} kept
   * @param {{ timeoutMs?: number, signal?: AbortSignal }} options
   */
  async #run(command, kept, { timeoutMs, signal }) {
    this.#ensureOpen()
    signal?.throwIfAborted()
    /** @type {(cause: 'time' | 'output' | 'abort') => void} */
    let stop = () => {}
    /** @type {Promise<'time' | 'output' | 'abort'>} */
    const stopped = new Promise((resolve) => (stop = resolve))
    const abort = () => stop('abort')
    const deadline = Math.min(timeoutMs ?? Infinity, this.#limits.timeoutMs ?? Infinity)
    const timer = deadline <= LONGEST_TIMER_MS ? setTimeout(stop, deadline, 'time') : undefined
    signal?.addEventListener('abort', abort)

    let room = this.#limits.maxOutputBytes ?? Infinity
    const print = (/** @type {Buffer} */ chunk) => {
      kept.add(chunk.subarray(0, Math.max(room, 0)))
      room -= chunk.length
      if (room < 0) stop('output')
    }
    this.#catchUp()
    this.#process.forgetViolations()
    /** @type {Violation[]} */
    const violations = []
    this.#current = { print, violations }
    const finished = this.#send(`__cordon_text=${quote(command)} ${RUN_TEXT}`)
    const outcome = await Promise.race([finished, stopped])
    clearTimeout(timer)
    signal?.removeEventListener('abort', abort)
    this.#catchUp()
    if (typeof outcome === 'string') await this.#interrupt(finished)

    if (outcome === 'abort') signal?.throwIfAborted()
    const output = kept.text().replaceAll('\r\n', '\n')
    const exitCode = typeof outcome === 'string' ? null : outcome
    return { output, exitCode, timedOut: outcome === 'time', truncated: kept.isTruncated || room < 0, violations }
  }

  /** Brings in the output and violations so far, and lays no more to the run that they belong to. */
  #catchUp() {
    this.#terminal.drain()
    deliver()
    this.#current = undefined
  }

  /**
   * Asks as Ctrl-C would, then kills. A shell that cannot be brought back is ended.
   * @param {Promise<unknown>} finished
   */
  async #interrupt(finished) {
    const { child, interrupt } = this.#process
    /** @type {(reply: Promise<unknown>) => Promise<boolean>} */
    const comesBack = (reply) => Promise.race([reply.then(() => true), sleep(INTERRUPT_EVERY_MS, false)])
    for (let attempt = 0, reply = finished; attempt < INTERRUPT_ATTEMPTS; attempt++, reply = this.#send(':')) {
      this.#terminal.discardInput()
      child.kill(attempt < 2 ? 'SIGINT' : 'SIGUSR2')
      interrupt(attempt === 0 ? constants.signals.SIGINT : constants.signals.SIGKILL)
      if (!(await comesBack(reply))) continue
      // A signal still on its way must not hit the next command.
      await sleep(SIGNAL_TRAVEL_MS)
      if (await comesBack(this.#send(':'))) return
    }
    await this.close()
  }

  /**
   * Resolves to the line's status, or to the shell's if that ends. The report is a line of its own, since an
   * interrupt abandons the rest of the line that it falls in.
   * @param {string} line
   * @returns {Promise<number | null>}
   */
  #send(line) {
    if (this.#hasEnded) return Promise.resolve(null)
    const id = ++this.#lastReport
    this.#channel?.write(`${line}\n\\__cordon_report ${id} && :\n`)
    return new Promise((resolve) => (this.#awaited = { id, resolve }))
  }

  /** @param {Buffer} chunk */
  #print(chunk) {
    this.#current?.print(chunk)
    const text = this.#listeners.size > 0 ? this.#decoder.write(chunk) : ''
    if (text) for (const listener of this.#listeners) shield(() => listener(text))
  }

  #ensureOpen() {
    if (this.#hasEnded) throw failure('ERR_CLOSED', 'the shell has ended')
  }
}

/**
 * One word on one line, all in ASCII, whatever the text and the shell's locale.
 * @param {string} text
 */
function quote(text) {
  const inHex = (/** @type {string} */ byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, '0')}`
  return `$'${Buffer.from(text)
    .toString('latin1')
    .replace(/[^ -~]|['\\!]/g, inHex)}'`
}

module.exports = { Shell }
