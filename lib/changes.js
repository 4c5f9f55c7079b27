'use strict'
// Checkpoints and undo.

const { randomUUID } = require('node:crypto')
const { failure } = require('./errors.js')
const { checkOptions } = require('./options.js')

/** @typedef {import('../index.js').Checkpoint} Api */
/** @typedef {import('./addon').ChangeSet} ChangeSet */

/** @type {Record<string, import('./options.js').Kind>} */
const OF_RESTORE = {
  paths: [
    'a list of paths',
    (value) => Array.isArray(value) && value.every((path) => typeof path === 'string' && path),
  ],
  force: ['true or false', (value) => typeof value === 'boolean'],
}

/** @implements {Api} */
class Checkpoint {
  id = randomUUID()
  /** @type {ChangeSet | undefined} */
  #native

  /** @param {ChangeSet} native */
  constructor(native) {
    this.#native = native
  }

  async changes() {
    return this.#held().changes()
  }

  async diff() {
    return this.#held().diff()
  }

  /** @type {Api['restore']} */
  async restore(options) {
    return restore(this.#held(), options)
  }

  async release() {
    this.#native?.release()
    this.#native = undefined
  }

  [Symbol.asyncDispose]() {
    return this.release()
  }

  #held() {
    if (!this.#native) throw failure('ERR_CLOSED', 'the checkpoint has been released')
    return this.#native
  }
}

/**
 * @param {ChangeSet} changes
 * @param {import('../index.js').RestoreOptions} [options]
 */
function restore(changes, options = {}) {
  checkOptions(options, OF_RESTORE)
  return changes.restore(options.paths, options.force ?? false)
}

/**
 * Whether the `undo` option of `exec` asks for a command that ended so to be taken back.
 * @param {NonNullable<import('../index.js').ExecOptions['undo']>} undo
 * @param {import('../index.js').Exit} exit
 * @param {boolean} wasAborted
 */
function isUndoDue(undo, { exitCode, violations, changes }, wasAborted) {
  const hasFailed = exitCode !== 0 || wasAborted
  const wasRefused = violations.some(({ blocked }) => blocked)
  return changes !== undefined && { always: true, ifFailed: hasFailed, ifRefused: hasFailed && wasRefused }[undo]
}

module.exports = { Checkpoint, isUndoDue, restore }
