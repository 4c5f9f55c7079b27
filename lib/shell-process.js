'use strict'
// One process of a lasting shell: its terminal, the socket that drives it, and how to interrupt it.

const { constants } = require('node:os')
const { setTimeout: sleep } = require('node:timers/promises')
const { lineToRun } = require('./shell-dialects.js')
const { parseState, scriptToRestore } = require('./shell-state.js')
const { Terminal } = require('./terminal.js')

/**
 * @typedef {object} Launched
 * @property {import('./sandbox.js').Child} child
 * @property {number} run The number by which the addon knows it.
 * @property {(signal: number) => void} signalForeground Signals the job that has the terminal.
 */

const INTERRUPT_EVERY_MS = 150
const INTERRUPT_ATTEMPTS = 30
/** A trapped signal ends an ash that is waiting for its next line, so it gets longer to answer first. */
const ATTEMPTS_BEFORE_RISKY_TRAP = 6
/** Long enough for a signal to get from the host through the launcher and init to the shell. */
const SIGNAL_TRAVEL_MS = 20
const SAVE_TIMEOUT_MS = 30_000
/** A command can write to the socket too, so these bound what is kept of the answers. */
const MAX_REPORT_BYTES = 64 << 10
const MAX_STATE_BYTES = 16 << 20
/** In a container, Cordon's executable reads what is left in the terminal there. */
const PRINT_UNREAD_INPUT = '/.cordon/cordon --unread-input'

class ShellProcess {
  /** @type {(chunk: Buffer) => void} */
  onOutput = () => {}
  terminal = new Terminal((chunk) => this.onOutput(chunk))
  /** Where keys are typed. @type {Pick<InstanceType<typeof Terminal>, 'write' | 'takeLine' | 'takeInput' | 'discardInput'>} */
  keyboard = this.terminal
  /** @type {InstanceType<typeof import('./relayed-keyboard.js').RelayedKeyboard> | undefined} */
  #relayed
  launched
  hasEnded = false
  /** The shell's working folder at its last report, as Latin-1 text of its bytes. */
  folder = ''
  #status = 0
  #dialect
  #socket
  #lastId = 0
  /** @type {{ id: number, resolve: (status: number | null) => void } | undefined} */
  #awaited
  #partialRecord = ''
  /** Set while the shell answers with records. @type {{ records: string[], room: number } | undefined} */
  #described
  /** @type {import('./shell-state.js').State} */
  #initialState = new Map()

  /**
   * @param {import('./shell-dialects.js').Dialect} dialect
   * @param {(terminal: number) => Launched} launch
   * @param {boolean} inContainer
   */
  constructor(dialect, launch, inContainer) {
    this.#dialect = dialect
    try {
      if (inContainer)
        this.keyboard = this.#relayed = new (require('./relayed-keyboard.js').RelayedKeyboard)(this.terminal)
      this.launched = launch(this.terminal.inner)
    } catch (error) {
      this.#relayed?.close()
      this.terminal.close()
      throw error
    }
    const child = this.launched.child.on('error', () => {})
    this.#socket = /** @type {import('node:net').Socket | undefined} */ (child.stdio?.[3])
    this.#socket
      ?.setEncoding('latin1')
      .on('error', () => {})
      .on('data', (text) => this.#receive(String(text)))
    void child.exited.then(({ exitCode }) => {
      this.hasEnded = true
      this.terminal.drain()
      this.terminal.close()
      this.#relayed?.close()
      this.#socket?.destroy()
      this.#awaited?.resolve(exitCode)
    })
  }

  /** Resolves once the shell is ready for commands, or has ended. */
  async setUp() {
    this.#initialState = (await this.#describe(`${this.#dialect.setUp}\n`)) ?? this.#initialState
    this.terminal.drain()
  }

  /**
   * Resolves to the script's status, or to the shell's if that ends.
   * @param {Buffer} script
   */
  run(script) {
    const send = () => this.#send(lineToRun(this.#dialect, script))
    return this.#relayed ? this.#relayed.lend(send, () => this.#takeUnreadInput()) : send()
  }

  /** The script that brings a new shell to this one's state. There is none if this one does not describe it. */
  async save() {
    const final = await Promise.race([this.#describe(), sleep(SAVE_TIMEOUT_MS, undefined, { ref: false })])
    return final && scriptToRestore({ initial: this.#initialState, final, folder: this.folder, status: this.#status })
  }

  /**
   * Stops what is running, first as Ctrl-C would and then by force. A shell that cannot be brought back is ended.
   * @param {Promise<unknown>} finished what `run` returned
   */
  async interrupt(finished) {
    const { child, signalForeground } = this.launched
    const { needsTrapToStop } = this.#dialect
    /** @type {(reply: Promise<unknown>) => Promise<boolean>} */
    const comesBack = (reply) => Promise.race([reply.then(() => true), sleep(INTERRUPT_EVERY_MS, false)])
    for (let attempt = 0, reply = finished; attempt < INTERRUPT_ATTEMPTS; attempt++, reply = this.#send(':')) {
      this.keyboard.discardInput()
      if (attempt >= (needsTrapToStop ? ATTEMPTS_BEFORE_RISKY_TRAP : 2)) child.kill('SIGUSR2')
      else if (!needsTrapToStop) child.kill('SIGINT')
      signalForeground(attempt === 0 ? constants.signals.SIGINT : constants.signals.SIGKILL)
      if (!(await comesBack(reply))) continue
      // A signal that is still on its way must not hit the next command.
      await sleep(SIGNAL_TRAVEL_MS)
      if (await comesBack(this.#send(':'))) return
    }
    await this.kill()
  }

  /** Ends the shell and its jobs. */
  async kill() {
    this.launched.child.kill('SIGKILL')
    await this.launched.child.exited
  }

  async #describe(before = '') {
    const records = await this.#ask(`${before}\\__cordon_state`)
    return records && parseState(this.#dialect.splitState?.(records) ?? records, this.#dialect)
  }

  async #takeUnreadInput() {
    const records = await this.#ask(`${PRINT_UNREAD_INPUT} >&0 <&${this.#dialect.terminal}; \\builtin printf '\\0' >&0`)
    return Buffer.from(records?.join('\0') ?? '', 'latin1')
  }

  /**
   * The records with which the shell answers a line. There are none if it ends, or says too much.
   * @param {string} line
   * @returns {Promise<string[] | undefined>}
   */
  async #ask(line) {
    const described = { records: [], room: MAX_STATE_BYTES }
    this.#described = described
    await this.#send(line)
    this.#described = undefined
    return this.hasEnded || described.room < 0 ? undefined : described.records
  }

  /**
   * The report is asked for on a line of its own, since an interrupt abandons the rest of the line that it falls in.
   * @param {string | Buffer} line
   * @returns {Promise<number | null>}
   */
  #send(line) {
    if (this.hasEnded) return Promise.resolve(null)
    const id = ++this.#lastId
    this.#socket?.cork()
    this.#socket?.write(line)
    this.#socket?.write(`\n\\__cordon_report ${id}\n`)
    this.#socket?.uncork()
    return new Promise((resolve) => (this.#awaited = { id, resolve }))
  }

  /** @param {string} text */
  #receive(text) {
    const described = this.#described
    if (described) described.room -= text.length
    const isKept = described !== undefined && described.room >= 0
    const records = text.split('\0')
    records[0] = this.#partialRecord + records[0]
    const rest = records.pop() ?? ''
    this.#partialRecord = isKept ? rest : rest.slice(0, MAX_REPORT_BYTES)
    for (const record of records) {
      const [, id, status, folder] = /^(\d+) (\d{1,3}) (.*)$/s.exec(record) ?? []
      if (Number(id) === this.#awaited?.id) {
        this.#status = Number(status)
        this.folder = folder
        this.#awaited.resolve(this.#status)
      } else if (isKept) described.records.push(record)
    }
  }
}

module.exports = { ShellProcess }
