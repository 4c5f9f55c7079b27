'use strict'
// The object that createSandbox returns.

const { spawn } = require('node:child_process')
const { randomUUID } = require('node:crypto')
const { fchownSync } = require('node:fs')
const { fileURLToPath } = require('node:url')
const { Checkpoint, restore } = require('./changes.js')
const { ABORT, collect } = require('./exec.js')
const { FileTools } = require('./file-tools.js')
const { failure, shield } = require('./errors.js')
const { deliver, getHost, origin, receivers, toAnswer } = require('./host.js')
const { loadNative } = require('./native.js')
const {
  AMOUNT,
  checkOptions,
  expect,
  OBJECT,
  OF_COMMAND,
  OF_EXEC,
  OF_JOB,
  PORT,
  PROGRAM,
  TEXT,
} = require('./options.js')

/** @typedef {import('../index.js').Sandbox} Api */
/** @typedef {import('../index.js').RunOptions} RunOptions */
/** @typedef {import('../index.js').Exit} Exit */
/** @typedef {import('node:child_process').ChildProcess & { commandId: string, exited: Promise<Exit>, [ABORT]: () => void }} Child */
/** @typedef {{ hasStarted: boolean, end: (exit: Exit) => void, onViolation?: (violation: import('../index.js').Violation) => void }} Run */

const DEFAULT_GRACE_MS = 5000
const LONGEST_TIMER_MS = 2 ** 31 - 1
const MAX_WORD_BYTES = 128 << 10

/** @implements {Api} */
class Sandbox extends FileTools {
  #native
  /** The commands started here whose end is awaited. @type {Map<number, Run>} */
  #runs = new Map()
  /** The open shells, which follow the policy. @type {Set<() => void>} */
  #policyListeners = new Set()
  /** @type {Set<import('../index.js').Job>} */
  #jobs = new Set()
  /** @type {Promise<void> | undefined} */
  #closing
  /** Set if commands run in a container. @type {import('./addon').Image | null} */
  #image = null

  /**
   * @param {import('../index.js').Policy[]} layers
   * @param {import('../index.js').Callbacks} callbacks
   */
  static async open(layers, callbacks) {
    const sandbox = new Sandbox(layers, callbacks)
    if (sandbox.enforcement.backend !== 'container') return sandbox
    try {
      sandbox.#image = await sandbox.#native.startContainer()
    } catch (error) {
      await sandbox.close()
      throw error
    }
    sandbox.enforcement.warnings.push(...(sandbox.#image?.warnings ?? []))
    return sandbox
  }

  /**
   * @param {import('../index.js').Policy[]} layers
   * @param {import('../index.js').Callbacks} callbacks
   */
  constructor(layers, callbacks) {
    expect('callbacks', callbacks, OBJECT)
    const { ask, approve } = callbacks
    for (const [name, given] of Object.entries({ ask, approve })) {
      if (given !== undefined && typeof given !== 'function')
        throw failure('ERR_POLICY', `${name}: expected a function`)
    }
    const native = new (loadNative().addon.Sandbox)(
      getHost(),
      layers,
      origin(),
      ask !== undefined,
      approve !== undefined,
    )
    super(native)
    this.#native = native
    this.cwd = native.cwd()
    /** @type {Api['enforcement']} */
    this.enforcement = Object.freeze(this.#native.enforcement())
    receivers.set(this.#native.id, {
      onEvent: (event) => this.#receive(event),
      onQuestion: async ({ host, approval }, signal) =>
        toAnswer(await (host ? ask?.({ ...host, signal }) : approve?.({ ...approval, signal }))),
    })
  }

  get tmpdir() {
    return this.#native.tmpdir()
  }

  /** @type {Api['exec']} */
  async exec(command, options = {}) {
    checkOptions(options, OF_EXEC)
    options.signal?.throwIfAborted()
    const argv = typeof command === 'string' ? this.#inShell(command) : command
    if (options.undo) this.#native.ensureTracked()
    const input = options.input === undefined ? 'ignore' : 'pipe'
    const { child, run } = this.#start(argv, options, { stdio: [input, 'pipe', 'pipe'] })
    return collect(child, options, async ({ commandId, orphans }) => {
      // What it left running would go on changing files.
      if (orphans > 0) await this.#native.killById(commandId, run)
      return this.undo(commandId)
    })
  }

  /** @type {Api['spawn']} */
  spawn(file, args = [], options = {}) {
    if (!Array.isArray(args)) return this.spawn(file, [], args)
    expect('options', options, OBJECT)
    const { commandId, cwd, env, limits, policy, shell, uid, gid, argv0, ...forNode } = options
    for (const [name, value] of Object.entries({ uid, gid, argv0 })) {
      if (value !== undefined)
        throw failure('ERR_POLICY', `${name}: not an option here${name === 'argv0' ? '' : '; use runAs in the policy'}`)
    }
    const argv = shell ? this.#inShell([file, ...args].join(' '), shell === true ? undefined : shell) : [file, ...args]
    const own = { commandId, cwd, env, limits, policy }
    checkOptions(own, OF_COMMAND)
    return this.#start(argv, own, forNode).child
  }

  /** @type {Api['start']} */
  start(command, options = {}) {
    checkOptions(options, OF_JOB)
    const { Job } = require('./job.js')
    const argv = typeof command === 'string' ? this.#inShell(command) : command
    const job = new Job(command, options, (forNode) => {
      const terminal = forNode.stdio?.[0]
      if (typeof terminal === 'number' && process.geteuid?.() === 0) {
        // The user owns the terminal, as after a login, so that `/dev/stderr` can be opened.
        const user = options.policy?.runAs ?? this.#native.policy().runAs
        if (user) fchownSync(terminal, user.uid, user.gid)
      }
      const { child, run } = this.#start(argv, options, forNode)
      return { child, kill: (signal) => this.#signalTree(run, signal) || child.kill(signal) }
    })
    this.#jobs.add(job)
    void job.exited.then(() => this.#jobs.delete(job))
    return job
  }

  /** @type {Api['jobs']} */
  jobs() {
    return [...this.#jobs]
  }

  /** @type {Api['wrap']} */
  wrap(command, options = {}) {
    checkOptions(options, OF_COMMAND)
    return loadNative().addon.quote(this.#launcher(this.#inShell(command), options).argv)
  }

  /** @type {Api['wrapArgv']} */
  wrapArgv(argv, options = {}) {
    checkOptions(options, OF_COMMAND)
    const [command, ...args] = this.#launcher(argv, options).argv
    const passing = this.#native.inheritable(layersOf(options), Object.keys(process.env))
    return { command, args, env: Object.fromEntries(passing.map((name) => [name, process.env[name] ?? ''])) }
  }

  /** @type {Api['shell']} */
  async shell(options = {}) {
    checkOptions(options, { ...OF_COMMAND, shell: TEXT })
    const start = this.#start.bind(this)
    const owner = { native: this.#native, image: this.#image, policyListeners: this.#policyListeners, start }
    return require('./shell.js').Shell.open(owner, options)
  }

  /** @type {Api['commands']} */
  commands() {
    return this.#native.commands()
  }

  /** @type {Api['kill']} */
  async kill(commandId) {
    expect('commandId', commandId, TEXT)
    return this.#native.killById(commandId)
  }

  /** @type {Api['expose']} */
  async expose(inner, options = {}) {
    expect('port', inner, PORT)
    checkOptions(options, { hostPort: PORT })
    const port = await this.#native.expose(inner, options.hostPort)
    /** @type {Promise<void> | undefined} */
    let closing
    return { port, close: () => (closing ??= this.#native.unexpose(port)) }
  }

  /** @type {Api['update']} */
  update(layer) {
    expect('layer', layer, OBJECT)
    const id = this.#native.addLayer(layer)
    const announce = () => {
      for (const listener of this.#policyListeners) listener()
    }
    announce()
    return () => {
      this.#native.removeLayer(id)
      announce()
    }
  }

  /** @type {Api['check']} */
  check(access) {
    checkOptions(access, { read: TEXT, write: TEXT, connect: TEXT, program: PROGRAM })
    if (Object.values(access).filter((target) => target !== undefined).length !== 1)
      throw failure('ERR_POLICY', 'access: expected one of read, write, connect and program')
    const { program } = /** @type {{ program?: string | string[] }} */ (access)
    return this.#native.check(typeof program === 'string' ? { program: program.trim().split(/\s+/) } : access)
  }

  /** @type {Api['checkpoint']} */
  async checkpoint() {
    return new Checkpoint(await this.#native.checkpoint())
  }

  /** @type {Api['undo']} */
  async undo(commandId, options) {
    expect('commandId', commandId, TEXT)
    return restore(this.#native.changesOf(commandId), options)
  }

  /** @type {Api['close']} */
  async close({ graceMs = DEFAULT_GRACE_MS } = {}) {
    expect('graceMs', graceMs, AMOUNT)
    const grace = Math.min(graceMs, LONGEST_TIMER_MS)
    if (this.#closing) {
      const timer = setTimeout(() => this.#native.killAll(), grace)
      return this.#closing.finally(() => clearTimeout(timer))
    }
    this.#closing = this.#native.close(grace).then(() => {
      deliver()
      receivers.delete(this.#native.id)
      this.#native.releaseCallbacks()
    })
    return this.#closing
  }

  [Symbol.asyncDispose]() {
    return this.close()
  }

  /**
   * @param {string} text
   * @param {string} [shell]
   */
  #inShell(text, shell) {
    return [this.#native.findShell(shell), '-c', text]
  }

  /**
   * @param {readonly string[]} argv
   * @param {Omit<RunOptions, 'cwd'> & { cwd?: string | URL, timeoutMs?: number, isShell?: boolean }} options
   * @param {number[]} [descriptors] those above standard error that the command is to get, if that is known
   */
  #launcher(argv, { commandId = randomUUID(), cwd, env = {}, limits, policy, timeoutMs, isShell }, descriptors) {
    if (
      !Array.isArray(argv) ||
      argv.length === 0 ||
      argv.some((word) => typeof word !== 'string' || word.includes('\0'))
    ) {
      throw failure('ERR_POLICY', 'command: expected text, or a list of strings, with no NUL character')
    }
    const own = { commandId, cwd: cwd instanceof URL ? fileURLToPath(cwd) : cwd, env: toVariables(env), descriptors }
    const launcher = this.#native.launcher({ ...own, isShell }, layersOf({ policy, limits, timeoutMs }))
    return { argv: [...launcher.argv, ...argv], run: launcher.run, commandId }
  }

  /**
   * The command's own variables and folder travel in the ticket, so that they cannot steer the launcher.
   * @param {readonly string[]} argv
   * @param {Omit<RunOptions, 'cwd'> & { cwd?: string | URL }} options
   * @param {import('node:child_process').SpawnOptions} forNode
   * @param {Run['onViolation']} [onViolation]
   * @returns {{ child: Child, run: number }}
   */
  #start(argv, options, forNode, onViolation) {
    const {
      argv: [launcher, ...args],
      run,
      commandId,
    } = this.#launcher(argv, { ...options, cwd: options.cwd ?? '.' }, passedDescriptors(forNode.stdio))
    const child = this.#spawnLauncher(run, launcher, args, forNode)
    /** @type {Promise<Exit>} */
    const exited = new Promise((end) => this.#runs.set(run, { hasStarted: false, end, onViolation }))
    /** @type {(exitCode: number | null, signal: NodeJS.Signals | null, failure?: string) => void} */
    const onGone = (exitCode, signal, failure) => {
      deliver()
      const waiting = this.#runs.get(run)
      if (!waiting) return
      if (waiting.hasStarted || this.#native.kill(run)) {
        // The launcher was killed and the tree is still dying. Node must stay to hear of its end.
        const stay = setInterval(deliver, 1000)
        return void exited.then(() => clearInterval(stay))
      }
      this.#runs.delete(run)
      waiting.end({
        commandId,
        exitCode,
        signal,
        limit: null,
        violations: [],
        usage: { wallMs: 0, cpuMs: 0, peakMemoryMB: 0 },
        orphans: 0,
        failure,
        ...(failure && { failureCode: this.#closing ? 'ERR_CLOSED' : 'ERR_NOT_STARTED' }),
      })
    }
    child.once('exit', (code, signal) =>
      onGone(code, signal, signal ? undefined : 'the launcher did not reach this process'),
    )
    if (child.pid === undefined) child.once('error', (error) => onGone(null, null, error.message))
    // A launcher that the host does not know yet has started nothing that could need the grace.
    const abort = () => void (this.#native.abort(run) || child.kill('SIGKILL'))
    return { child: Object.assign(child, { commandId, exited, [ABORT]: abort }), run }
  }

  /**
   * Sends a signal that ends programs to all of a command's processes, also after its own has ended. False if none was sent.
   * @param {number} run
   * @param {NodeJS.Signals} signal
   */
  #signalTree(run, signal) {
    deliver()
    if (this.#runs.get(run)?.hasStarted === false) return false
    if (signal === 'SIGKILL') return this.#native.kill(run)
    return (
      ['SIGINT', 'SIGTERM'].includes(signal) && this.#native.signal(run, require('node:os').constants.signals[signal])
    )
  }

  /**
   * The command gets the policy of this moment, though its launcher asks for it only later.
   * @param {number} run
   * @param {string} launcher
   * @param {string[]} args
   * @param {import('node:child_process').SpawnOptions} options
   */
  #spawnLauncher(run, launcher, args, options) {
    const remove = () => this.#native.removeChild(run)
    this.#native.addChild(run)
    try {
      const child = spawn(launcher, args, options).once('exit', remove)
      if (child.pid === undefined) remove()
      else this.#native.setChildPid(run, child.pid)
      return child
    } catch (error) {
      remove()
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== 'E2BIG') throw error
      const [name] =
        Object.entries(process.env).find((entry) => Buffer.byteLength(entry.join('=')) >= MAX_WORD_BYTES) ?? []
      const limit = 'too long for the system (Linux takes 128 KiB in one word)'
      throw failure(
        'E2BIG',
        name ? `the variable ${name}: ${limit}; unset it` : `command: ${limit}; pass the text as input`,
      )
    }
  }

  /** @param {import('./addon').EventMessage} message */
  #receive({ run, sandboxName, fields: { type, ...fields } }) {
    const named = sandboxName === undefined ? {} : { sandbox: sandboxName }
    /** @param {any} violation */
    const toViolation = (violation) => ({ ...violation, time: new Date(violation.time), ...named })
    const event = type === 'violation' ? toViolation(fields) : { ...fields, ...named }
    const waiting = this.#runs.get(run)
    if (type === 'start' && waiting) waiting.hasStarted = true
    if (type === 'violation') waiting?.onViolation?.(event)
    if (type === 'exit') {
      event.violations = fields.violations.map(toViolation)
      const { sandbox: _, ...exit } = event
      this.#runs.delete(run)
      waiting?.end(exit)
    }
    for (const listener of this.rawListeners(/** @type {"exit"} */ (type))) shield(() => listener.call(this, event))
  }
}

/**
 * What one command lays over the sandbox's policy.
 * @param {Pick<RunOptions, 'policy' | 'limits'> & { timeoutMs?: number }} options
 */
function layersOf({ policy, limits, timeoutMs }) {
  const layers = [policy, limits ? { limits } : undefined, timeoutMs ? { limits: { timeoutMs } } : undefined]
  return layers.filter((layer) => layer !== undefined)
}

/**
 * The numbers above standard error that `stdio` gives a child.
 * @param {import('node:child_process').StdioOptions | undefined} stdio
 */
function passedDescriptors(stdio) {
  const entries = Array.isArray(stdio) ? [...stdio.entries()].slice(3) : []
  return entries.filter(([, source]) => (source ?? 'ignore') !== 'ignore').map(([number]) => number)
}

/**
 * As Node does, this takes inherited variables too, and leaves out those that are undefined.
 * @param {NodeJS.ProcessEnv} env
 */
function toVariables(env) {
  const variables = []
  for (const name in env) {
    if (env[name] === undefined) continue
    const text = String(env[name])
    // This is all that a promise or a Map says of itself.
    if (typeof env[name] === 'object' && text.startsWith('[object ')) {
      throw failure('ERR_POLICY', `env.${name}: expected text, not ${text}`)
    }
    variables.push([name, text])
  }
  return Object.fromEntries(variables)
}

module.exports = { Sandbox }
