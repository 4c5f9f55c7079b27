'use strict'
// The lasting shell. It runs commands one at a time, records each as a command of its sandbox, and follows the policy.
//
// A process cannot be given other file rules than those it started with. So when they change, the shell's process is
// replaced by a new one with the same folder and variables.

const { randomUUID } = require('node:crypto')
const { closeSync, fchownSync, fstatSync, openSync, statSync } = require('node:fs')
const { dirname } = require('node:path')
const { StringDecoder } = require('node:string_decoder')
const { startFailure } = require('./exec.js')
const { failure, shield, warn } = require('./errors.js')
const { deliver } = require('./host.js')
const { Kept } = require('./kept.js')
const { checkOptions, OF_SHELL_RUN } = require('./options.js')
const { dialectOf } = require('./shell-dialects.js')
const { ShellProcess } = require('./shell-process.js')
const { ShellRun } = require('./shell-run.js')

/** @typedef {import('../index.js').Shell} Api */
/** @typedef {import('../index.js').RunOptions} RunOptions */
/**
 * What a shell needs of its sandbox.
 * @typedef {object} Owner
 * @property {import('./addon').Sandbox} native
 * @property {import('./addon').Image | null} image Set if commands run in a container.
 * @property {Set<() => void>} policyListeners Called after each change to the policy.
 * @property {(argv: string[], options: RunOptions, forNode: import('node:child_process').SpawnOptions,
 *   onViolation: (violation: import('../index.js').Violation) => void) => { child: import('./sandbox.js').Child, run: number }} start
 */

/** A pager would wait for a key that nobody presses. */
const VARIABLES = { PAGER: 'cat', GIT_PAGER: 'cat' }
const MAX_COMMAND_BYTES = 16 << 20

/** @implements {Api} */
class Shell {
  #owner
  #options
  #program
  #dialect
  /** @type {InstanceType<typeof ShellProcess>} */
  #process = /** @type {any} */ (undefined)
  /** The rules that the process started with, and those that a new one would. */
  #rules = { running: '', wanted: '' }
  /** The private folder that the process started with. While it is open, no other gets its inode number. */
  #temp = -1
  #hasUnreadChange = false
  /** @type {import('../index.js').Limits} */
  #limits = {}
  /** @type {import('../index.js').Policy['runAs']} */
  #user
  /** What is kept while there is no process. @type {{ script?: Buffer, folder: string, keys: string } | undefined} */
  #carried
  /** @type {Promise<void> | undefined} */
  #replacing
  /** What the next run has to be told. @type {{ restarted?: boolean, loss?: string }} */
  #news = {}
  #isClosed = false
  /** Runs and replacements take turns in this order. @type {Promise<unknown>} */
  #queue = Promise.resolve()
  /** Resolves once the typed lines have run. It is not in the queue, so that a run that waits for them can time out. */
  #typing = Promise.resolve()
  /** @type {{ run: InstanceType<typeof ShellRun>, wasTyped: boolean } | undefined} */
  #current
  /** @type {[columns: number, rows: number] | undefined} */
  #size
  #decoder = new StringDecoder()
  /** @type {Set<(text: string) => void>} */
  #listeners = new Set()

  /**
   * @param {Owner} owner
   * @param {import('../index.js').ShellOptions} options
   */
  static async open(owner, options) {
    const shell = new Shell(owner, options)
    owner.policyListeners.add(shell.#onPolicyChange)
    const started = shell.#enqueue(() => shell.#startProcess())
    await started.catch((error) => {
      shell.#markClosed()
      throw error
    })
    return shell
  }

  /**
   * @param {Owner} owner
   * @param {import('../index.js').ShellOptions} options
   */
  constructor(owner, { shell = owner.image?.hasBash === false ? 'sh' : 'bash', commandId = randomUUID(), ...options }) {
    const dialect = dialectOf(shell) ?? (owner.image && require('./shell-posix.js').dialectOf(shell))
    if (!dialect)
      throw failure('ERR_POLICY', `shell: expected ${owner.image ? 'sh, ' : ''}bash or zsh, or the path of one`)
    this.#owner = owner
    this.#options = { ...options, commandId }
    this.#program = shell
    this.#dialect = dialect
  }

  /** @type {Api['run']} */
  async run(command, options = {}) {
    if (typeof command !== 'string' || Buffer.byteLength(command) > MAX_COMMAND_BYTES || command.includes('\0')) {
      throw failure('ERR_POLICY', 'command: expected text of at most 16 MiB, with no NUL character')
    }
    checkOptions(options, OF_SHELL_RUN)
    const given = { ...options }
    return this.#enqueue(() => this.#run(command, given))
  }

  /** @type {Api['write']} */
  write(keys) {
    this.#ensureOpen()
    if (this.#carried) this.#carried.keys += keys
    else this.#process.keyboard.write(keys)
    if (/[\r\n]/.test(keys)) this.#catchUp()
  }

  /** @type {Api['resize']} */
  resize(columns, rows) {
    this.#ensureOpen()
    if (![columns, rows].every((size) => Number.isInteger(size) && size > 0 && size < 65536)) {
      throw failure('ERR_POLICY', 'columns and rows: expected numbers from 1 to 65535')
    }
    this.#size = [columns, rows]
    if (!this.#carried) this.#process.terminal.resize(columns, rows)
  }

  /** @type {Api['onData']} */
  onData(listener) {
    this.#listeners.add(listener)
    return () => void this.#listeners.delete(listener)
  }

  async close() {
    this.#markClosed()
    await this.#process.kill()
    await this.#replacing?.catch(() => {})
  }

  [Symbol.asyncDispose]() {
    return this.close()
  }

  /**
   * @template T
   * @param {() => Promise<T>} work
   */
  #enqueue(work) {
    const turn = this.#queue.then(work)
    this.#queue = turn.catch(() => {})
    return turn
  }

  /**
   * @param {string} command
   * @param {import('../index.js').ShellRunOptions} options
   * @returns {ReturnType<Api['run']>}
   */
  async #run(command, { commandId = randomUUID(), timeoutMs = Infinity, signal, keepBytes }) {
    await this.#followPolicy()
    signal?.throwIfAborted()
    const run = new ShellRun({
      timeoutMs: Math.min(timeoutMs, this.#limits.timeoutMs ?? Infinity),
      maxOutputBytes: this.#limits.maxOutputBytes ?? undefined,
      keepBytes,
      signal,
    })
    /** @type {number | null | import('./shell-run.js').StopCause | void} */
    let outcome
    try {
      outcome = await Promise.race([this.#typing, run.stopped])
      if (outcome) await this.#stopTyping()
      else {
        // No `await` may come between the last look at the policy and the start of the command.
        while (this.#isOutdated()) await this.#followPolicy()
        this.#ensureOpen()
        const { loss } = this.#news
        this.#news.loss = undefined
        if (loss) throw failure('ERR_NOT_STARTED', `the command was not run. The policy changed, and ${loss}`)
        outcome = await this.#execute(Buffer.from(command), commandId, run, false)
      }
    } finally {
      run.release()
    }
    if (outcome === 'abort') signal?.throwIfAborted()
    const { restarted = false } = this.#news
    this.#news.restarted = false
    return {
      commandId,
      output: run.output(),
      exitCode: typeof outcome === 'number' ? outcome : null,
      timedOut: outcome === 'timeoutMs',
      truncated: run.isTruncated,
      restarted,
      violations: run.violations,
      ...(run.changes && { changes: run.changes }),
    }
  }

  /**
   * Resolves to the script's status, or to why it was stopped. Rejects, with nothing run, once the audit log has failed.
   * @param {Buffer} script
   * @param {string} commandId
   * @param {InstanceType<typeof ShellRun>} run
   * @param {boolean} wasTyped
   */
  async #execute(script, commandId, run, wasTyped) {
    const shell = this.#process
    // What was printed until now belongs to no run.
    shell.terminal.drain()
    const cwd = Buffer.from(shell.folder, 'latin1').toString()
    const record = this.#owner.native.startShellRun(shell.launched.run, commandId, script.toString(), cwd)
    this.#current = { run, wasTyped }
    const finished = shell.run(script)
    const outcome = await Promise.race([finished, run.stopped])
    shell.terminal.drain()
    const wasStopped = typeof outcome === 'string'
    run.changes = record.finish(wasStopped ? null : outcome, outcome === 'timeoutMs', outcome === 'maxOutputBytes')
    deliver()
    this.#current = undefined
    if (wasStopped) await shell.interrupt(finished)
    return outcome
  }

  /** After the runs that were asked for first, follows the policy and runs the lines that were typed. */
  #catchUp() {
    const turn = this.#enqueue(async () => {
      await this.#followPolicy()
      this.#typing = this.#typing.then(() => this.#runTypedLines())
    })
    // The next run meets the same error, and rejects with it.
    turn.catch(() => {})
  }

  /** As on any terminal, a typed line that no program has read is a command. */
  async #runTypedLines() {
    while (!this.#isOutdated() && !this.#isClosed) {
      const line = this.#process.keyboard.takeLine()
      if (!line) return
      const script = line.subarray(0, line.at(-1) === 0x0a ? -1 : undefined)
      try {
        if (script.length > 0) await this.#execute(script, randomUUID(), new ShellRun({ keepBytes: 0 }), true)
      } catch (error) {
        warn(`a line that was typed into a shell was not run: ${/** @type {Error} */ (error).message}`)
      }
    }
  }

  async #stopTyping() {
    if (this.#current?.wasTyped) this.#current.run.stop('abort')
    await this.#typing
  }

  /** A run that has started keeps its rules, as any command does. Jobs and typed programs end with the old process. */
  #onPolicyChange = () => {
    if (this.#hasUnreadChange) return
    this.#hasUnreadChange = true
    // Several changes in a row are read once.
    queueMicrotask(() => {
      if (!this.#isOutdated()) return
      void this.#stopTyping()
      this.#catchUp()
    })
  }

  #readPolicy() {
    const { native } = this.#owner
    this.#hasUnreadChange = false
    const [present, { policy, limits }] = [native.policy(), this.#options]
    this.#limits = { ...present.limits, ...policy?.limits, ...limits }
    this.#user = policy?.runAs ?? present.runAs
    this.#rules.wanted = native.launchRules()
  }

  /** Delivers the events so far first, since they belong to no run, and a listener may change the policy. */
  #isOutdated() {
    deliver()
    let hasLostTemp = false
    try {
      if (this.#hasUnreadChange) this.#readPolicy()
      // A cleaner may have deleted it, and the process cannot write to the one that is made in its place.
      hasLostTemp = this.#temp >= 0 && fstatSync(this.#temp).ino !== statSync(dirname(this.#owner.native.tmpdir())).ino
    } catch {
      // Only a sandbox that has closed has no policy to read.
      this.#markClosed()
    }
    return this.#carried !== undefined || this.#rules.running !== this.#rules.wanted || hasLostTemp
  }

  #releaseTemp() {
    if (this.#temp >= 0) closeSync(this.#temp)
    this.#temp = -1
  }

  async #followPolicy() {
    this.#ensureOpen()
    if (!this.#isOutdated()) return
    this.#replacing = this.#replaceProcess()
    await this.#replacing
    this.#ensureOpen()
  }

  /** If the new process does not start, what was carried is kept for the next attempt. */
  async #replaceProcess() {
    if (!this.#carried) {
      await this.#typing
      const old = this.#process
      const script = await old.save()
      this.#ensureOpen()
      this.#carried = { script, folder: old.folder, keys: old.keyboard.takeInput() }
      this.#news.restarted = true
      await old.kill()
    }
    await this.#startProcess()
  }

  async #startProcess() {
    this.#ensureOpen()
    this.#readPolicy()
    const rules = this.#rules.wanted
    this.#releaseTemp()
    this.#temp = openSync(dirname(this.#owner.native.tmpdir()), 'r')
    const shell = new ShellProcess(this.#dialect, (terminal) => this.#launch(terminal), this.#owner.image !== null)
    const said = new Kept(4096)
    shell.onOutput = (chunk) => said.add(chunk)
    this.#process = shell
    await shell.setUp()
    const carried = this.#carried
    if (carried?.script) await shell.run(carried.script)
    if (shell.hasEnded) {
      this.#ensureOpen()
      const { failure: reason = 'the shell ended at once', failureCode } = await shell.launched.child.exited
      throw startFailure(reason, failureCode, said.text())
    }
    shell.terminal.drain()
    shell.onOutput = (chunk) => this.#print(chunk)
    void shell.launched.child.exited.then(() => this.#carried || this.#markClosed())
    if (this.#size) shell.terminal.resize(...this.#size)
    this.#rules.running = rules
    this.#carried = undefined
    if (!carried) return
    // A command that was written for the old folder could do harm in another.
    const [before, now] = [carried.folder, shell.folder].map((folder) => Buffer.from(folder, 'latin1'))
    if (!carried.script) this.#news.loss = `the shell's variables could not be saved. It has started anew in ${now}`
    else if (!before.equals(now)) this.#news.loss = `the shell can no longer enter ${before}. It is now in ${now}`
    else shell.keyboard.write(carried.keys)
  }

  /** @param {number} terminal */
  #launch(terminal) {
    const { native, start } = this.#owner
    const { env, limits } = this.#options
    // The shell as a whole has no limit on time or output, since those count for each run. They are checked all the same.
    native.launcher({}, [{ limits: this.#limits, runAs: this.#user }])
    const options = {
      ...this.#options,
      env: { ...VARIABLES, ...env },
      limits: { ...limits, timeoutMs: null, maxOutputBytes: null },
      isShell: true,
    }
    // The user owns the terminal, as after a login, so that `/dev/stderr` can be opened.
    if (this.#user && process.geteuid?.() === 0) fchownSync(terminal, this.#user.uid, this.#user.gid)
    const argv = [native.findShell(this.#program), ...this.#dialect.args]
    const { child, run } = start(
      argv,
      options,
      { stdio: [terminal, terminal, terminal, 'pipe'], detached: true },
      (violation) => this.#current?.run.violations.push(violation),
    )
    return { child, run, signalForeground: (/** @type {number} */ signal) => native.interrupt(run, signal) }
  }

  /** @param {Buffer} chunk */
  #print(chunk) {
    this.#current?.run.print(chunk)
    const text = this.#listeners.size > 0 ? this.#decoder.write(chunk) : ''
    if (text) for (const listener of this.#listeners) shield(() => listener(text))
  }

  #markClosed() {
    this.#releaseTemp()
    this.#isClosed = true
    this.#owner.policyListeners.delete(this.#onPolicyChange)
  }

  #ensureOpen() {
    if (this.#isClosed) throw failure('ERR_CLOSED', 'the shell has ended')
  }
}

module.exports = { Shell }
