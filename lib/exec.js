'use strict'
// Runs a command to its end and gathers its output.

const { StringDecoder } = require('node:string_decoder')
const { setImmediate: nextTurn } = require('node:timers/promises')
const { isUndoDue } = require('./changes.js')
const { failure, shield } = require('./errors.js')
const { Kept } = require('./kept.js')

/** The key of a child's function that ends it as a timeout would, with its `limits.graceMs`. */
const ABORT = Symbol('abort')

/**
 * @param {import('./sandbox.js').Child} child
 * @param {import('../index.js').ExecOptions} options
 * @param {(exit: import('../index.js').Exit) => Promise<import('../index.js').Restored>} takeBack
 * @returns {ReturnType<import('../index.js').Sandbox['exec']>}
 */
async function collect(child, { input, signal, onOutput, keepBytes, undo }, takeBack) {
  const kept = { stdout: new Kept(keepBytes), stderr: new Kept(keepBytes) }
  for (const name of /** @type {const} */ (['stdout', 'stderr'])) {
    child[name]?.on('data', (chunk) => kept[name].add(chunk))
    if (!onOutput) continue
    const decoder = new StringDecoder()
    const pass = (/** @type {string} */ text) => text && shield(() => onOutput(text, name))
    child[name]?.on('data', (chunk) => pass(decoder.write(chunk))).on('end', () => pass(decoder.end()))
  }
  // A command need not read its input.
  child.stdin?.on('error', () => {}).end(input)

  const abort = child[ABORT]
  signal?.addEventListener('abort', abort)
  const { failure: reason, failureCode, ...exit } = await drain(child)
  signal?.removeEventListener('abort', abort)

  const undone = undo && isUndoDue(undo, exit, signal?.aborted ?? false) ? { undone: await takeBack(exit) } : {}
  signal?.throwIfAborted()
  if (reason) throw startFailure(reason, failureCode, kept.stderr.text())
  const truncated = kept.stdout.isTruncated || kept.stderr.isTruncated || exit.limit === 'maxOutputBytes'
  const lengths = { stdoutBytes: kept.stdout.total, stderrBytes: kept.stderr.total }
  return { ...exit, stdout: kept.stdout.text(), stderr: kept.stderr.text(), truncated, ...lengths, ...undone }
}

/**
 * Resolves to a command's exit, once its output has been read to the end.
 * @param {import('./sandbox.js').Child} child
 */
async function drain(child) {
  const closed = new Promise((resolve) => child.once('close', resolve).once('error', resolve))
  const gone = new Promise((resolve) => child.once('exit', resolve))
  const exit = await child.exited
  if (exit.orphans > 0) {
    // An orphan may hold the streams for as long as it runs. All that the command itself wrote is in their buffers,
    // and is read in the next whole turn of the event loop. What comes later is discarded.
    await gone.then(() => nextTurn()).then(() => nextTurn())
    for (const stream of [child.stdout, child.stderr]) {
      const socket = /** @type {import('node:net').Socket | null} */ (stream)
      if (!socket?.destroyed) socket?.removeAllListeners('data').unref().resume()
    }
    return exit
  }
  // The tree is dead, but another command may have been handed its streams.
  const impatience = setTimeout(() => [child.stdout, child.stderr].map((stream) => stream?.destroy()), 2000)
  await closed
  clearTimeout(impatience)
  return exit
}

/**
 * @param {string} reason
 * @param {string | undefined} code
 * @param {string} said what the launcher printed
 */
function startFailure(reason, code, said) {
  return failure(code ?? 'ERR_NOT_STARTED', said.trim().replace(/^cordon: /, '') || reason)
}

module.exports = { ABORT, collect, drain, startFailure }
