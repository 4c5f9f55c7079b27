'use strict'
// The commands of one session of the OpenAI Agents SDK. One that outlasts its call gets a number, for `write_stdin`.

const { setTimeout: sleep } = require('node:timers/promises')
const { explain, joinLines, statusOf } = require('./shared.js')

/** @typedef {import('@openai/agents/sandbox').SandboxExecResult} Result */
/** @typedef {{ job: import('../../index.js').Job, hasTerminal: boolean, violations: import('../../index.js').Violation[] }} Command */

const START_WAIT_MS = 10_000
const WRITE_WAIT_MS = 250
const LONGEST_TIMER_MS = 2 ** 31 - 1
const DEFAULT_OUTPUT_TOKENS = 10_000
/** The framework's own estimate. */
const CHARACTERS_PER_TOKEN = 4
const CTRL_C = '\x03'

class Commands {
  #sandbox
  /** @type {Map<number, Command>} */
  #byNumber = new Map()
  #lastNumber = 0
  /** The ids of those that have ended and left processes running. @type {string[]} */
  #withOrphans = []

  /** @param {import('../../index.js').Sandbox} sandbox */
  constructor(sandbox) {
    this.#sandbox = sandbox
  }

  /**
   * `login` is not obeyed. A login shell's profile would replace the PATH and the other variables that the policy gave.
   * @param {import('@openai/agents/sandbox').ExecCommandArgs} args
   * @param {Record<string, string> | undefined} env
   */
  start({ cmd, workdir, shell, tty = false, yieldTimeMs = START_WAIT_MS, maxOutputTokens }, env) {
    const job = this.#sandbox.start(shell ? [shell, '-c', cmd] : cmd, { cwd: workdir, env, terminal: tty })
    /** @type {Command} */
    const command = { job, hasTerminal: tty, violations: [] }
    // A command that goes on must hear of a refusal now, and not only when it ends.
    const note = (/** @type {import('../../index.js').Violation} */ violation) => {
      if (violation.commandId === job.commandId) command.violations.push(violation)
    }
    this.#sandbox.setMaxListeners(this.#sandbox.getMaxListeners() + 1).on('violation', note)
    void job.exited.then(() =>
      this.#sandbox.off('violation', note).setMaxListeners(this.#sandbox.getMaxListeners() - 1),
    )
    this.#byNumber.set(++this.#lastNumber, command)
    return this.#report(this.#lastNumber, command, yieldTimeMs, maxOutputTokens)
  }

  /**
   * @param {import('@openai/agents/sandbox').WriteStdinArgs} args
   * @returns {Promise<Result>}
   */
  async write({ sessionId, chars = '', yieldTimeMs = WRITE_WAIT_MS, maxOutputTokens }) {
    const command = this.#byNumber.get(sessionId)
    if (!command) {
      return { output: `There is no session ${sessionId}.`, stdout: '', stderr: '', wallTimeSeconds: 0, exitCode: 1 }
    }
    // Without a terminal, nothing else would turn the key into a signal.
    if (!command.hasTerminal && chars.includes(CTRL_C)) command.job.kill('SIGINT')
    command.job.write(command.hasTerminal ? chars : chars.replaceAll(CTRL_C, ''))
    return this.#report(sessionId, command, yieldTimeMs, maxOutputTokens)
  }

  async killAll() {
    const jobs = [...this.#byNumber.values()].map(({ job }) => job)
    this.#byNumber.clear()
    for (const job of jobs) job.kill('SIGKILL')
    await Promise.all(jobs.map((job) => job.exited))
    const running = new Set(this.#sandbox.commands().map(({ commandId }) => commandId))
    const left = this.#withOrphans.splice(0).filter((commandId) => running.has(commandId))
    await Promise.all(left.map((commandId) => this.#sandbox.kill(commandId)))
  }

  /**
   * Waits for the command's end, for a while, and gives what it has printed since the last report.
   * @param {number} number
   * @param {Command} command
   * @param {number} waitMs
   * @param {number} [maxTokens]
   * @returns {Promise<Result>}
   */
  async #report(number, { job, violations }, waitMs, maxTokens = DEFAULT_OUTPUT_TOKENS) {
    const started = performance.now()
    // The job keeps Node alive for as long as this timer matters.
    const exit = await Promise.race([job.exited, sleep(Math.min(waitMs, LONGEST_TIMER_MS), undefined, { ref: false })])
    if (exit) this.#byNumber.delete(number)
    if (exit?.orphans) this.#withOrphans.push(job.commandId)
    const { output: whole, stdout, stderr, omittedBytes } = job.readStreams()
    const room = maxTokens * CHARACTERS_PER_TOKEN
    const leftOut = Math.max(whole.length - room, 0)
    const shown =
      leftOut > 0 ? joinLines(whole.slice(0, room / 2), '[...]', whole.slice(whole.length - room / 2)) : whole
    const tokens = Math.ceil((whole.length + omittedBytes) / CHARACTERS_PER_TOKEN)
    return {
      output: joinLines(shown.toWellFormed(), explain({ ...exit, violations: violations.splice(0) })),
      stdout,
      stderr,
      wallTimeSeconds: (performance.now() - started) / 1000,
      ...(exit ? { exitCode: statusOf(exit) } : { sessionId: number }),
      ...(leftOut + omittedBytes > 0 ? { originalTokenCount: tokens } : {}),
    }
  }
}

/**
 * The lines that the framework's own sessions give, since its models and its capabilities read them.
 * @param {Result} result
 */
function format({ wallTimeSeconds, sessionId, exitCode, originalTokenCount, output }) {
  return [
    `Wall time: ${wallTimeSeconds.toFixed(4)} seconds`,
    sessionId === undefined ? `Process exited with code ${exitCode}` : `Process running with session ID ${sessionId}`,
    ...(originalTokenCount === undefined ? [] : [`Original token count: ${originalTokenCount}`]),
    'Output:',
    output,
  ].join('\n')
}

module.exports = { Commands, format }
